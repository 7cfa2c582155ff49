package message

import (
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// Trending asks for the hashtags that a server has lately seen most.
type Trending struct {
	Limit uint16 `json:"limit"`
}

// Bytes returns the payload.
func (m Trending) Bytes() []byte { return wire.Prefixed(m) }

// TrendingAnswer lists them, the most used first.
type TrendingAnswer struct {
	Hashtags []Trend `json:"trending_hashtags"`
}

// Trend is a hashtag, and a count of its recent authors.
type Trend struct {
	Hashtag string `json:"hashtag"`
	Count   uint64 `json:"count"`
}

package post

import (
	"math"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// ClaimBits is the work that we put into a claim. It grows with the post's
// length and links, and with how fine the bucket is.
func (h *Header) ClaimBits(rules wire.Rules, span bucket.Span) uint8 {
	factor := 1.0
	if h.Length > 1024 {
		factor *= 1 + 1.75*math.Log2(float64(h.Length)/1024)
	}
	if links := float64(len(h.Links)); links >= 2 {
		factor *= 1 + float64(0.2*links*links) // the conversion forbids a fused multiply-add
	}
	if span < bucket.Month {
		factor *= 1 + math.Log2(float64(bucket.Month)/float64(span))
	}
	return baseBits(rules) + uint8(math.Ceil(math.Log2(factor)))
}

// LeastClaimBits is the work that a server may demand of a claim. Stock 1.0.8
// clients pay only the base for a year's bucket.
func (h *Header) LeastClaimBits(rules wire.Rules, span bucket.Span) uint8 {
	if span == bucket.Year {
		return baseBits(rules)
	}
	return h.ClaimBits(rules, span)
}

func baseBits(rules wire.Rules) uint8 { return rules.RequestBits + 2 }

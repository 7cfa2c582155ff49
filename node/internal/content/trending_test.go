package content

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/server"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func countAuthors(c *Trending, tag string, n int) {
	for i := range n {
		c.Count(tag, wire.Hash{byte(i), byte(i >> 8)})
	}
}

func TestAuthorsCountOnceAndFade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := NewTrending()
		countAuthors(c, "old", 8)
		countAuthors(c, "old", 8)
		time.Sleep(2 * halfLife)
		countAuthors(c, "news", 3)
		for _, tag := range []string{"", "two words", "<b>", "\x1b[2J", strings.Repeat("a", 129)} {
			countAuthors(c, tag, 9)
		}
		if got := c.Top(9); !slices.Equal(got, []Trend{{Hashtag: "news", Count: 3}, {Hashtag: "old", Count: 2}, {Hashtag: "hashiverse", Count: 0}}) {
			t.Errorf("got %v", got)
		}
		time.Sleep(6 * halfLife)
		if got := c.Top(9); !slices.Equal(got, []Trend{{Hashtag: "news", Count: 1}, {Hashtag: "hashiverse", Count: 0}}) {
			t.Errorf("got %v", got)
		}
	})
}

func TestFloodOfTagsKeepsTheStrongest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := NewTrending()
		countAuthors(c, "strong", maxAuthors+10)
		for i := range 2 * maxTags {
			countAuthors(c, fmt.Sprint(i), 1)
		}
		if got := c.Top(1000); len(got) != maxTags+len(fillers) || got[0] != (Trend{Hashtag: "strong", Count: maxAuthors}) {
			t.Errorf("%d tags, led by %v", len(got), got[0])
		}
	})
}

func TestLimitRoundTrip(t *testing.T) {
	c := NewTrending()
	countAuthors(c, "tag", 1)
	for limit := range 6 {
		payload, err := c.Handle(t.Context(), &server.Request{Payload: wire.Prefixed(map[string]int{"limit": limit})})
		nodetest.Must(t, err)
		var answer map[string][]Trend
		nodetest.Must(t, json.Unmarshal(payload, &answer))
		if got := answer["trending_hashtags"]; got == nil || !slices.Equal(got, c.Top(limit)) || len(got) != min(limit, 3) {
			t.Errorf("limit %d: got %s", limit, payload)
		}
	}
}

func FuzzHandle(f *testing.F) {
	f.Add(wire.Prefixed(map[string]int{"limit": 1}))
	f.Fuzz(func(t *testing.T, payload []byte) {
		if answer, err := NewTrending().Handle(t.Context(), &server.Request{Payload: payload}); json.Valid(answer) != (err == nil) {
			t.Errorf("got %s, %v", answer, err)
		}
	})
}

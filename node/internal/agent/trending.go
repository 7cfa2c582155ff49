package agent

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	// trendSample is how many servers are asked. Each counts only the authors whose own timelines it keeps.
	trendSample = 5
	maxTrends   = 256
	maxTagSize  = 128
)

// Trending returns the hashtags that some servers have lately seen most, with the highest count that any gives.
func (a *Agent) Trending(ctx context.Context) (trends []message.Trend, err error) {
	counts, answered := map[string]uint64{}, 0
	request := rpc.Request{Kind: rpc.Trending, Payload: message.Trending{Limit: maxTrends}.Bytes()}
	err = a.withRetry(ctx, func(ctx context.Context) (bool, error) {
		state := newProgress(nil)
		for _, p := range a.roster.Peers() { // in no order
			if answered == trendSample || ctx.Err() != nil {
				break
			}
			answer, err := ask(ctx, a, p, request, wire.ParseJSON[message.TrendingAnswer])
			if state.note(a, p, err); err != nil {
				continue
			}
			answered++
			for _, t := range answer.Hashtags[:min(len(answer.Hashtags), maxTrends)] {
				// Servers pad a short list with tags that no one has used.
				if tag := bucket.Lower(strings.TrimPrefix(t.Hashtag, "#")); t.Count > 0 && tag != "" && len(tag) <= maxTagSize {
					counts[tag] = max(counts[tag], t.Count)
				}
			}
		}
		return state.answered, state.failure
	})
	for tag, count := range counts {
		trends = append(trends, message.Trend{Hashtag: tag, Count: count})
	}
	slices.SortFunc(trends, func(x, y message.Trend) int {
		return cmp.Or(cmp.Compare(y.Count, x.Count), cmp.Compare(x.Hashtag, y.Hashtag))
	})
	return trends, err
}

package agent

import (
	"context"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/rank"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	tokenLife = 30 * time.Second
	// A stock server scores a token that expires on the way as abuse.
	tokenMargin = 5 * time.Second
	// batchTime is what one upload should take, well within a call's limit.
	batchTime = rpc.ExchangeTimeout / 3
)

// safeUntil does not rely on the issuer's clock being no later than ours.
func safeUntil(t *message.CacheToken, received time.Time) time.Time {
	expires := min(t.Expires, wire.MillisOf(received).Add(tokenLife))
	return time.UnixMilli(int64(max(0, expires))).Add(-tokenMargin)
}

// upload gives each token's issuer the bundles that it lacks or that an audit has renewed, as they were signed.
func (h *lookup[B]) upload(ctx context.Context) {
	rank.Sort(h.ranks, h.invitations, rank.UsualSize, func(i invitation) wire.Hash { return i.issuer.Record.ID })
	for _, invited := range h.invitations {
		var wanted [][]byte
		for _, r := range h.replicas {
			lacks := !slices.Contains(invited.token.Held, r.origin) || h.direct && r.holder != nil
			if lacks && r.intact && !r.empty && !r.stale && r.origin != invited.issuer.Record.ID {
				wanted = append(wanted, r.encoded)
			}
		}
		if left := time.Until(invited.until); left > 0 && len(wanted) > 0 {
			ctx, cancel := context.WithTimeout(ctx, left)
			batch := min(rpc.MaxPayload, h.ranks.Batch(invited.issuer.Record.ID, batchTime))
			for _, request := range h.uploads(invited, wanted[:min(len(wanted), maxCached)], batch) {
				answer, err := ask(ctx, h.Agent, invited.issuer, request, wire.ParseJSON[message.Accepted])
				h.config.Logger.Debug("cache upload", "server", invited.issuer.Address, "accepted", answer.Accepted, "error", err)
			}
			cancel()
		}
	}
}

func (h *lookup[B]) uploads(invited invitation, bundles [][]byte, batch int) (requests []rpc.Request) {
	if h.kind == rpc.GetFeedback {
		if lenient, _ := h.pacer.Lenient(invited.issuer.Address); !lenient {
			bundles = bundles[:1] // all that a stock cache holds
		}
		for _, b := range bundles {
			requests = append(requests, rpc.Request{Kind: rpc.CacheFeedback, Payload: message.CacheFeedback{Token: *invited.token, Bundle: b}.Bytes()})
		}
		return requests
	}
	for len(bundles) > 0 {
		upload := message.CachePosts{Token: *invited.token, Bundles: bundles}
		for len(upload.Bundles) > 1 && len(upload.Bytes()) > batch {
			upload.Bundles = upload.Bundles[:len(upload.Bundles)-1]
		}
		requests = append(requests, rpc.Request{Kind: rpc.CachePostBundle, Payload: upload.Bytes()})
		bundles = bundles[len(upload.Bundles):]
	}
	return requests
}

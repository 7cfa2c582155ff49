package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// read asks a server for bundles, and times only the exchanges: it does the
// requests' work before, and verifies every answer after. Standard input holds
// what fill printed. If that is no bucket, each read is of a new, empty one.
func read(ctx context.Context, flags *flag.FlagSet, args []string) (any, error) {
	reads := flags.Int("reads", 1, "how many requests")
	connections := flags.Int("connections", 1, "how many are in flight")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	var buckets []stocked
	if err := json.NewDecoder(os.Stdin).Decode(&buckets); err != nil {
		return nil, fmt.Errorf("reading the buckets: %w", err)
	}
	if len(buckets) == 0 {
		buckets = emptyBuckets(*reads)
	}
	s, err := meet(ctx, flags.Arg(0))
	if err != nil {
		return nil, err
	}

	headers, requests := make([]rpc.Header, *reads), make([][]byte, *reads)
	for i := range requests {
		// Naming a server as already heard makes each payload, and so each response's signature, a new one.
		get := message.Get{Location: buckets[i%len(buckets)].Location, Held: wire.IDs{wire.Random()}}
		headers[i], requests[i], err = s.Prepare(ctx, s.Target, rpc.Request{Kind: rpc.GetPostBundle, Payload: get.Bytes()})
		if err != nil {
			return nil, err
		}
	}
	answers, elapsed, err := exchangeAll(s.Address, requests, *connections)
	if err != nil {
		return nil, err
	}
	verified := make([][]byte, len(buckets))
	for i, answer := range answers {
		at := i % len(buckets)
		if verified[at], err = s.check(answer, headers[i], buckets[at], verified[at]); err != nil {
			return nil, fmt.Errorf("answer %d: %w", i, err)
		}
	}
	return map[string]float64{"seconds": elapsed.Seconds()}, nil
}

func emptyBuckets(count int) []stocked {
	buckets := make([]stocked, count)
	for i := range buckets {
		buckets[i].Location = bucket.At(bucket.User, wire.Random(), bucket.Month, wire.MillisOf(time.Now()))
	}
	return buckets
}

// check returns the answer's bundle, which needs no second look if it is the one verified before.
func (s server) check(answer []byte, asked rpc.Header, want stocked, verified []byte) ([]byte, error) {
	reply, err := s.Verify(answer, s.Target, asked, rpc.MaxResponse)
	if err != nil {
		return nil, err
	}
	got, err := message.ParseGetAnswer(reply.Payload)
	if err != nil || verified != nil && bytes.Equal(got.Own, verified) {
		return verified, err
	}
	b, err := post.ParseBundle(got.Own)
	if err != nil {
		return nil, err
	}
	if b.Peer.ID != s.ID || !slices.EqualFunc(b.Posts, want.Posts, bytes.Equal) {
		return nil, errors.New("not the server's own bundle of the posts that it was given")
	}
	return got.Own, b.BundleHeader.Verify(s.Rules, want.Location, time.Now())
}

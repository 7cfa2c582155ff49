package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/simtest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// textsPerPost random strings make a post of about 280 characters.
const textsPerPost = 10

// stocked is a bucket, and what every server was given for it.
type stocked struct {
	Location bucket.Location
	Posts    [][]byte
}

// server is one that has shown its identity.
type server struct {
	*rpc.Caller
	rpc.Target
}

func meet(ctx context.Context, address string) (server, error) {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return server{}, err
	}
	caller := &rpc.Caller{Rules: wire.Dev, Transport: rpc.NewHTTPS(nil)}
	target, _, err := caller.Bootstrap(ctx, to)
	return server{caller, target}, err
}

// fill commits the same new posts to each server that its arguments name.
func fill(ctx context.Context, flags *flag.FlagSet, args []string) (any, error) {
	buckets := flags.Int("buckets", 1, "how many buckets, each of another user")
	posts := flags.Int("posts", 1, "how many posts in each")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	var servers []server
	for _, address := range flags.Args() {
		s, err := meet(ctx, address)
		if err != nil {
			return nil, err
		}
		servers = append(servers, s)
	}

	all, now := make([]stocked, *buckets), wire.MillisOf(time.Now())
	for i := range all {
		author := post.NewAuthor(wire.Random(), wire.Hash{})
		all[i].Location = bucket.At(bucket.User, author.ID, bucket.Month, now)
		for range *posts {
			p, err := author.Write(randomText(), []wire.Hash{author.ID}, now)
			if err != nil {
				return nil, err
			}
			for _, s := range servers {
				if err := (simtest.Visitor{Caller: s.Caller, To: s.Target}).Submit(p, all[i].Location); err != nil {
					return nil, fmt.Errorf("posting to %v: %w", s.Address, err)
				}
			}
			all[i].Posts = append(all[i].Posts, p.Bytes())
		}
	}
	return all, nil
}

func randomText() (text string) {
	for range textsPerPost {
		text += rand.Text() + " "
	}
	return text
}

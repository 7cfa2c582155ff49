package main

import (
	"context"
	"flag"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/pow"
	"github.com/hv-edge/hv-edge/node/internal/pow/lanes"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// luckyBits is rare enough that checking the tries that reach it costs little,
// and common enough that a short search must find some.
const luckyBits = 8

func listEngines(_ context.Context, flags *flag.FlagSet, args []string) (any, error) {
	var names []string
	for _, engine := range lanes.Engines() {
		names = append(names, engine.Name)
	}
	return names, flags.Parse(args)
}

// mine counts one core's tries. The search drops costly chains, so it must show
// that those it counts win as often as any other miner's.
func mine(ctx context.Context, flags *flag.FlagSet, args []string) (any, error) {
	engines := lanes.Engines()
	name := flags.String("engine", engines[0].Name, "the code path")
	duration := flags.Duration("for", time.Second, "how long to search")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	at := slices.IndexFunc(engines, func(e lanes.Engine) bool { return e.Name == *name })
	if at < 0 {
		return nil, fmt.Errorf("this CPU has no engine %q", *name)
	}

	ctx, cancel := context.WithTimeout(ctx, *duration)
	defer cancel()
	var subject wire.Hash
	tries, lucky := 0, map[wire.Salt]bool{}
	pow.Try(ctx, engines[at], subject, func(salt wire.Salt, work wire.Hash) {
		if tries++; pow.Bits(work) >= luckyBits && pow.Hash(subject, salt) == work {
			lucky[salt] = true
		}
	})
	if due := float64(tries) / (1 << luckyBits); len(lucky) == 0 || math.Abs(float64(len(lucky))-due) > 5*math.Sqrt(due) {
		return nil, fmt.Errorf("%d of %d tries reached %d bits, and about %.0f should", len(lucky), tries, luckyBits, due)
	}
	return map[string]int{"tries": tries}, nil
}

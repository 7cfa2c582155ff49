package rpc

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"
)

const maxFoundSeeds = 32

// SeedFunc finds servers through which to enter a network.
type SeedFunc = func(context.Context) ([]netip.AddrPort, error)

// CheckSeeds refuses an address that cannot be called.
func CheckSeeds(seeds []netip.AddrPort) error {
	for _, seed := range seeds {
		if !seed.IsValid() || seed.Port() == 0 {
			return fmt.Errorf("cannot bootstrap from %q: want ip:port", seed)
		}
	}
	return nil
}

// Seeds returns the given servers and then those that find adds, each group
// shuffled. They are worth asking even if find fails. It may be nil.
func Seeds(ctx context.Context, given []netip.AddrPort, find SeedFunc) ([]netip.AddrPort, error) {
	seeds := shuffled(given)
	if find == nil {
		return seeds, nil
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	found, err := find(ctx)
	if err != nil {
		err = fmt.Errorf("finding bootstrap servers: %w", err)
	}
	for _, seed := range shuffled(found) {
		if seed.IsValid() && seed.Port() != 0 && !slices.Contains(seeds, seed) && len(seeds) < len(given)+maxFoundSeeds {
			seeds = append(seeds, seed)
		}
	}
	return seeds, err
}

func shuffled(addresses []netip.AddrPort) []netip.AddrPort {
	addresses = slices.Clone(addresses)
	rand.Shuffle(len(addresses), func(i, j int) { addresses[i], addresses[j] = addresses[j], addresses[i] })
	return addresses
}

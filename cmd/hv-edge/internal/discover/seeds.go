package discover

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/dns/dnsmessage"
)

const (
	seedPort = 443
	maxSeeds = 64
	dnsType  = "application/dns-message"
)

// LookUpSeeds returns the public servers behind all the names, shuffled. It fails only if it finds none.
func (c Config) LookUpSeeds(ctx context.Context) ([]netip.AddrPort, error) {
	found, failures := make([][]netip.Addr, len(c.Seeds)), make([]string, len(c.Seeds))
	var lookups sync.WaitGroup
	for i, name := range c.Seeds {
		lookups.Go(func() {
			addrs, err := c.resolve(ctx, name)
			if found[i], failures[i] = addrs, name+": no public address"; err != nil {
				failures[i] = fmt.Sprintf("%s: %v", name, err)
			}
		})
	}
	lookups.Wait()
	var seeds []netip.AddrPort
	for _, addr := range slices.Concat(found...) {
		if seed := netip.AddrPortFrom(addr.Unmap(), seedPort); Routable(seed.Addr()) && !slices.Contains(seeds, seed) {
			seeds = append(seeds, seed)
		}
	}
	if seeds == nil {
		return nil, fmt.Errorf("no seed was found (%s)", strings.Join(failures, "; "))
	}
	rand.Shuffle(len(seeds), func(i, j int) { seeds[i], seeds[j] = seeds[j], seeds[i] })
	return seeds[:min(len(seeds), maxSeeds)], nil
}

// resolve tries the resolvers in turn.
func (c Config) resolve(ctx context.Context, name string) (addrs []netip.Addr, err error) {
	if addr, err := netip.ParseAddr(name); err == nil {
		return []netip.Addr{addr}, nil
	}
	if len(c.SeedResolvers) == 0 {
		return net.DefaultResolver.LookupNetIP(ctx, "ip4", name)
	}
	for _, resolver := range c.SeedResolvers {
		if addrs, err = askResolver(ctx, resolver, name); err == nil {
			return addrs, nil
		}
		err = fmt.Errorf("%s: %w", resolver.Host, err)
	}
	return nil, err
}

func askResolver(ctx context.Context, resolver *url.URL, name string) (addrs []netip.Addr, err error) {
	qualified, err := dnsmessage.NewName(name + ".")
	if err != nil {
		return nil, err
	}
	query, err := (&dnsmessage.Message{
		Header:    dnsmessage.Header{RecursionDesired: true},
		Questions: []dnsmessage.Question{{Name: qualified, Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET}},
	}).Pack()
	if err != nil {
		return nil, err
	}
	packed, err := call(ctx, http.MethodPost, resolver, http.Header{"Accept": {dnsType}, "Content-Type": {dnsType}}, query)
	if err != nil {
		return nil, err
	}
	var answer dnsmessage.Message
	if answer.Unpack(packed) != nil || !answer.Response {
		return nil, errors.New("the answer is not DNS")
	}
	if answer.RCode != dnsmessage.RCodeSuccess {
		return nil, fmt.Errorf("DNS status %v", answer.RCode)
	}
	for _, record := range answer.Answers {
		if a, ok := record.Body.(*dnsmessage.AResource); ok {
			addrs = append(addrs, netip.AddrFrom4(a.A))
		}
	}
	return addrs, nil
}

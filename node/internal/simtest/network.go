// Package simtest runs whole servers on a network in memory. Use it inside a
// testing/synctest bubble, where its clock is the virtual one.
package simtest

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/member"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/pow"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/server"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// Network carries calls between its hosts, and from clients, with no delay.
type Network struct {
	t testing.TB

	mu      sync.Mutex
	hosts   map[netip.AddrPort]*Host
	started int
	reaches func(from, to netip.AddrPort) bool
	watch   func(from, to netip.AddrPort, request []byte, outcome *server.Outcome)
}

// New returns an empty network under the dev rules. Its hosts stop when the test ends.
func New(t testing.TB) *Network { return &Network{t: t, hosts: map[netip.AddrPort]*Host{}} }

// Options describes a host. Start fills in whatever Config and Dir leave out.
type Options struct {
	member.Config
	Dir   string
	Quota int64
	// Stock makes callers take the host for a stock server.
	Stock bool
}

// Host is a running server. To restart it, Stop it and Start its Options.
type Host struct {
	*member.Member
	Options Options
	Target  rpc.Target
	Stop    func()
}

// Start runs a host.
func (n *Network) Start(options Options) *Host {
	n.t.Helper()
	n.complete(&options)
	state, err := member.OpenState(member.StateConfig{
		Rules: options.Rules, Dir: options.Dir, Quota: options.Quota, Logger: options.Logger, Volatile: true,
	})
	nodetest.Must(n.t, err)
	address, own := options.Profile.Address, options.Identity
	options.State, options.Transport = state, n.From(address)
	host := &Host{Member: member.New(options.Config), Options: options, Target: rpc.Target{Address: address, ID: own.ID, Server: own.Server}}
	n.locked(func() { n.hosts[address] = host })

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { host.Run(ctx) })
	host.Stop = sync.OnceFunc(func() {
		n.locked(func() { delete(n.hosts, address) })
		cancel()
		running.Wait()
		nodetest.Must(n.t, state.Close())
	})
	n.t.Cleanup(host.Stop)
	return host
}

func (n *Network) complete(options *Options) {
	options.Rules = wire.Dev
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	if options.Dir == "" {
		options.Dir = n.t.TempDir()
	}
	if options.Identity == nil {
		options.Identity = NewIdentity(n.t)
	}
	if !options.Profile.Address.IsValid() {
		n.locked(func() {
			n.started++
			ip := netip.AddrFrom4([4]byte{10, 0, byte(n.started >> 8), byte(n.started)})
			options.Profile.Address = netip.AddrPortFrom(ip, 443)
		})
	}
}

// NewIdentity mines a dev identity.
func NewIdentity(t testing.TB) *peer.Identity {
	own, err := peer.MineIdentity(context.Background(), pow.Searcher{}, wire.Dev.IdentityBits, time.Now())
	nodetest.Must(t, err)
	return own
}

// NewRecord signs the record of a server that need not exist.
func NewRecord(own *peer.Identity, address string) peer.Record {
	return peer.NewSelf(own, peer.Profile{Address: netip.MustParseAddrPort(address)}, time.Now()).Record()
}

// Partition lets through only the calls that reaches allows; nil allows all.
func (n *Network) Partition(reaches func(from, to netip.AddrPort) bool) {
	n.locked(func() { n.reaches = reaches })
}

// Watch shows every call to the function, concurrently. The outcome is nil if
// the call reached no host.
func (n *Network) Watch(watch func(from, to netip.AddrPort, request []byte, outcome *server.Outcome)) {
	n.locked(func() { n.watch = watch })
}

func (n *Network) locked(do func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	do()
}

// From returns the transport of a caller at that address, which may be the zero one.
func (n *Network) From(address netip.AddrPort) rpc.Transport { return link{n, address} }

// Caller returns a client's caller.
func (n *Network) Caller() *rpc.Caller {
	return &rpc.Caller{Rules: wire.Dev, Transport: n.From(netip.AddrPort{})}
}

type link struct {
	*Network
	from netip.AddrPort
}

func (l link) Exchange(ctx context.Context, to netip.AddrPort, request []byte, limit int) ([]byte, bool, error) {
	l.mu.Lock()
	host, reaches, watch := l.hosts[to], l.reaches, l.watch
	l.mu.Unlock()

	var outcome *server.Outcome
	if host != nil && (reaches == nil || reaches(l.from, to)) {
		outcome = host.Server.Serve(ctx, l.from.Addr(), bytes.NewReader(request), int64(len(request)))
	}
	if watch != nil {
		watch(l.from, to, request, outcome)
	}
	lenient := host != nil && !host.Options.Stock
	switch {
	case outcome == nil:
		return nil, false, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	case outcome.Status != http.StatusOK:
		return nil, lenient, fmt.Errorf("%w: verdict %q", rpc.StatusError(outcome.Status), outcome.Verdict)
	}
	response := bytes.Join(outcome.Envelope, nil)
	if len(response) > limit {
		return nil, lenient, fmt.Errorf("response is over the limit of %d bytes", limit)
	}
	return response, lenient, nil
}

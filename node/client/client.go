// Package client talks to Hashiverse servers, ours and stock ones alike. Every
// call has a deadline and a size limit, and every answer is verified.
package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/node"
	"github.com/hv-edge/hv-edge/node/internal/clock"
	"github.com/hv-edge/hv-edge/node/internal/network"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
)

// maxServers bounds how many servers' keys a client remembers.
const maxServers = 1024

// Config describes a client.
type Config struct {
	// Network sets how much work is done and demanded. The default is node.Dev.
	Network node.Network
	// Bootstrap lists the servers through which the client enters the network.
	// Ping goes straight to its address, and needs none.
	Bootstrap []netip.AddrPort
	// Dial opens connections. If nil, a net.Dialer does.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Client is safe for concurrent use.
type Client struct {
	caller    *rpc.Caller
	transport *rpc.HTTPS

	mu      sync.Mutex
	servers map[netip.AddrPort]rpc.Target
}

// Pong is a server's answer to a ping. Its text is printable ASCII.
type Pong struct {
	ID      string        // hex
	Address string        // as the server announces it
	Version string        // as the server claims it
	RTT     time.Duration // without the proof of work; with connecting, if that was needed
}

// New returns a client. It contacts no one.
func New(config Config) (*Client, error) {
	rules, err := network.Named(string(cmp.Or(config.Network, node.Dev)))
	if err != nil {
		return nil, err
	}
	for _, seed := range config.Bootstrap {
		if !seed.IsValid() || seed.Port() == 0 {
			return nil, fmt.Errorf("cannot bootstrap from %q: want ip:port", seed)
		}
	}
	transport := rpc.NewHTTPS(config.Dial)
	return &Client{
		caller:    &rpc.Caller{Rules: rules, Clock: clock.Real{}, Transport: transport},
		transport: transport,
		servers:   map[netip.AddrPort]rpc.Target{},
	}, nil
}

// Ping asks the server at address who it is. A ping's work is bound to the
// server's key, so the first one is preceded by a Bootstrap call to learn it.
func (c *Client) Ping(ctx context.Context, address netip.AddrPort) (Pong, error) {
	target, err := c.target(ctx, address)
	if err != nil {
		return Pong{}, fmt.Errorf("ping %v: %w", address, explain(err))
	}
	record, rtt, err := c.caller.Ping(ctx, target)
	if err != nil {
		// The server may have a new key, and work for its old one counts as abuse.
		c.forget(address)
		return Pong{}, fmt.Errorf("ping %v: %w", address, explain(err))
	}
	return Pong{ID: record.ID.String(), Address: record.Address, Version: record.Version, RTT: rtt}, nil
}

// explain adds the likely causes of a refused envelope, since stock servers give none.
func explain(err error) error {
	if errors.Is(err, rpc.StatusError(http.StatusBadRequest)) {
		return fmt.Errorf("%w: check that it is on the same network, and that both clocks are right", err)
	}
	return err
}

func (c *Client) target(ctx context.Context, address netip.AddrPort) (rpc.Target, error) {
	if !address.IsValid() {
		return rpc.Target{}, errors.New("want ip:port")
	}
	c.mu.Lock()
	target, known := c.servers[address]
	c.mu.Unlock()
	if known {
		return target, nil
	}

	target, _, err := c.caller.Bootstrap(ctx, address)
	if err != nil {
		return rpc.Target{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.servers) >= maxServers {
		clear(c.servers)
	}
	c.servers[address] = target
	return target, nil
}

func (c *Client) forget(address netip.AddrPort) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.servers, address)
}

// Close closes the client's idle connections.
func (c *Client) Close() error {
	c.transport.Close()
	return nil
}

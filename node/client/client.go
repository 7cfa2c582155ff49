// Package client posts to and reads from Hashiverse servers, ours and stock ones
// alike. Every call has a deadline and a size limit, every answer is verified,
// and requests are paced so that no server bans the caller.
package client

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node"
	"github.com/hv-edge/hv-edge/node/internal/agent"
	"github.com/hv-edge/hv-edge/node/internal/rank"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
)

// Config describes a client.
type Config struct {
	// Network sets how much work is done and demanded. The default is node.Dev.
	Network node.Network
	// Bootstrap lists the servers through which the client enters the network.
	// Ping goes straight to its address, and needs none.
	Bootstrap []netip.AddrPort
	// Seeds finds more such servers, as by DNS, whenever some are needed. It may be nil.
	Seeds func(context.Context) ([]netip.AddrPort, error)
	// StateDir keeps the user's key, known peers, ranks and pacing, in its folder
	// "client". Clients may share it. Without one, they last until Close.
	StateDir string
	// Dial opens connections. If nil, a net.Dialer does.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// HTTP3 tries QUIC first, and falls back to TCP for a server that lacks it.
	HTTP3 bool
	// ListenPacket opens the UDP socket for HTTP3, which Close closes. If nil, any port is used.
	ListenPacket func() (net.PacketConn, error)
	// Ranking may be left zero.
	Ranking node.Ranking
	// Logger is told of failed calls, heals and uploads, at debug level. It may be nil.
	Logger *slog.Logger
}

// Client is safe for concurrent use.
type Client struct {
	agent     *agent.Agent
	transport *rpc.HTTPS
}

// Pong is a server's answer to a ping. Its text is printable ASCII.
type Pong struct {
	ID       string        // hex
	Address  string        // as the server announces it
	Version  string        // as the server claims it
	Protocol string        // that carried the answer, such as "HTTP/2.0" or "HTTP/3.0"
	RTT      time.Duration // without the proof of work; with connecting, if that was needed
}

// New returns a client. It contacts no one.
func New(config Config) (*Client, error) {
	if err := rpc.CheckSeeds(config.Bootstrap); err != nil {
		return nil, err
	}
	if config.StateDir != "" {
		config.StateDir = filepath.Join(config.StateDir, "client")
	}
	transport := rpc.NewHTTPS(config.Dial)
	a, err := agent.New(agent.Config{
		Network: string(cmp.Or(config.Network, node.Dev)), Transport: transport,
		Bootstrap: slices.Clone(config.Bootstrap), Seeds: config.Seeds, Dir: config.StateDir, Logger: config.Logger,
		Ranking: rank.Settings{Tuning: rank.Tuning(config.Ranking)},
	})
	if err != nil {
		return nil, err
	}
	if config.HTTP3 {
		if err := transport.PreferHTTP3(config.ListenPacket); err != nil {
			return nil, err
		}
	}
	return &Client{agent: a, transport: transport}, nil
}

// Ping asks the server at address who it is.
func (c *Client) Ping(ctx context.Context, address netip.AddrPort) (Pong, error) {
	if !address.IsValid() {
		return Pong{}, fmt.Errorf("ping %v: want ip:port", address)
	}
	record, rtt, protocol, err := c.agent.Ping(ctx, address)
	if err != nil {
		return Pong{}, fmt.Errorf("ping %v: %w", address, err)
	}
	return Pong{ID: record.ID.String(), Address: record.Address, Version: record.Version, Protocol: protocol, RTT: rtt}, nil
}

// ID returns the user's client id in hex. The key is made on first use.
func (c *Client) ID() (string, error) {
	id, err := c.agent.ID()
	if err != nil {
		return "", err
	}
	return id.String(), nil
}

// Wait returns once the heals and cache uploads that reading starts have ended.
// If ctx ends first, it abandons them.
func (c *Client) Wait(ctx context.Context) error { return c.agent.Wait(ctx) }

// Close waits up to a minute as Wait does, saves the known peers and closes
// the client's connections.
func (c *Client) Close() error {
	defer c.transport.Close()
	return c.agent.Close()
}

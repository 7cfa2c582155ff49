// Package overlay is a node's part in the network of servers: saying who it is,
// finding others, and telling newcomers about them.
package overlay

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"net/netip"

	"github.com/hv-edge/hv-edge/node/internal/envelope"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/routing"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/server"
)

// Overlay is safe for concurrent use.
type Overlay struct {
	Self   *peer.Self
	Table  *routing.Table
	Caller *rpc.Caller
	Seeds  []netip.AddrPort
	Logger *slog.Logger
}

// Handlers returns the overlay's rows of the server's handler table.
func (o *Overlay) Handlers() map[envelope.Kind]server.Handler {
	return map[envelope.Kind]server.Handler{
		envelope.Ping:      o.ping,
		envelope.Bootstrap: o.bootstrap,
	}
}

func (o *Overlay) ping(_ context.Context, request *server.Request) ([]byte, error) {
	if err := expectNothing(request.Payload); err != nil {
		return nil, err
	}
	return json.Marshal(rpc.PingAnswer{Peer: o.Self.Record()})
}

func (o *Overlay) bootstrap(_ context.Context, request *server.Request) ([]byte, error) {
	if err := expectNothing(request.Payload); err != nil {
		return nil, err
	}
	return json.Marshal(rpc.BootstrapAnswer{Peers: append(o.Table.Sample(rpc.BootstrapPeers-1), o.Self.Record())})
}

// expectNothing accepts an empty object or no payload, which leaves a caller
// no say in what the response signs.
func expectNothing(payload []byte) error {
	if text := string(bytes.Join(bytes.Fields(payload), nil)); text != "" && text != "{}" {
		return server.Abuse("payload where none belongs")
	}
	return nil
}

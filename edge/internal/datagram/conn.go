package datagram

import (
	"net"
	"net/netip"
	"time"

	"golang.org/x/net/ipv4"

	"github.com/hv-edge/hv-edge/edge/internal/address"
)

// Conn is a UDP socket that only delivers what its guard passes. quic-go reads
// through ReadBatch if there is one, and else from the descriptor, past any wrapper.
type Conn struct {
	*net.UDPConn
	batches *ipv4.PacketConn
	guard   *Guard
	port    uint16
}

// Wrap puts the guard in front of a socket of either family.
func (g *Guard) Wrap(udp *net.UDPConn) *Conn {
	return &Conn{udp, ipv4.NewPacketConn(udp), g, udp.LocalAddr().(*net.UDPAddr).AddrPort().Port()}
}

// Flow names the flow between remote and this socket.
func (c *Conn) Flow(remote net.Addr) Flow {
	from := remote.(*net.UDPAddr).AddrPort()
	return Flow{netip.AddrPortFrom(address.Canonical(from.Addr()), from.Port()), c.port}
}

// ReadBatch blocks until at least one datagram has passed.
func (c *Conn) ReadBatch(messages []ipv4.Message, flags int) (kept int, err error) {
	for kept == 0 {
		count, err := c.batches.ReadBatch(messages, flags)
		if err != nil {
			return 0, err
		}
		now := time.Now()
		for i := range count {
			from := &messages[i]
			if !c.guard.Pass(now, c.Flow(from.Addr)) {
				continue
			}
			// The caller pairs buffers with messages by position, so the contents move, not the buffers.
			if to := &messages[kept]; kept != i {
				to.N, to.NN = copy(to.Buffers[0], from.Buffers[0][:from.N]), copy(to.OOB, from.OOB[:from.NN])
				to.Addr, to.Flags = from.Addr, from.Flags
			}
			kept++
		}
	}
	return kept, nil
}

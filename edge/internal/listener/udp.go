package listener

import (
	"net"
	"time"

	"golang.org/x/net/ipv4"

	"github.com/hv-edge/hv-edge/edge/internal/guard"
)

// budgetedUDP is a socket that only delivers what is within budget. quic-go reads
// through ReadBatch if there is one, and else from the descriptor, past any wrapper.
type budgetedUDP struct {
	*net.UDPConn
	batches *ipv4.PacketConn
	budget  *guard.Datagrams
	port    uint16
}

func newBudgetedUDP(udp *net.UDPConn, budget *guard.Datagrams) *budgetedUDP {
	return &budgetedUDP{udp, ipv4.NewPacketConn(udp), budget, Endpoint(udp.LocalAddr()).Port()}
}

// ReadBatch blocks until at least one datagram has passed.
func (c *budgetedUDP) ReadBatch(messages []ipv4.Message, flags int) (kept int, err error) {
	for kept == 0 {
		count, err := c.batches.ReadBatch(messages, flags)
		if err != nil {
			return 0, err
		}
		now := time.Now()
		for i := range count {
			from := &messages[i]
			if !c.budget.Pass(now, guard.Flow{Remote: Endpoint(from.Addr), LocalPort: c.port}) {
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

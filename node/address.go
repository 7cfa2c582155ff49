package node

import (
	"net/netip"
	"time"
)

// SetAddress changes where the node tells others to reach it. They hear of it with its next announces.
func (n *Node) SetAddress(address netip.AddrPort) {
	n.moving.Lock()
	defer n.moving.Unlock()
	n.config.Address = netip.AddrPortFrom(address.Addr().Unmap(), address.Port())
	if m := n.member.Load(); m != nil {
		m.Overlay.Self.Move(n.config.Address, time.Now())
	}
}

func (n *Node) address() netip.AddrPort {
	n.moving.Lock()
	defer n.moving.Unlock()
	return n.config.Address
}

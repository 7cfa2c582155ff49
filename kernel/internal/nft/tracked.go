package nft

import (
	"fmt"
	"net/netip"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/internal/nfnetlink"
)

// From linux/netfilter/nfnetlink_conntrack.h and nf_conntrack_tcp.h.
const (
	conntrackGet                                    = 1
	ctaOriginal, ctaStatus, ctaProtoinfo, ctaLabels = 1, 3, 4, 22
	tupleIP, tupleProto                             = 1, 2
	protoinfoTCP, tcpState                          = 1, 1
	statusDNAT                                      = 1 << 5
	tcpTimeWait, tcpClose                           = 7, 8
)

// Tracked is a connection that holds a slot, or lately did.
type Tracked struct {
	// Local is what the client connected to.
	Local, Remote netip.AddrPort
	// Admitted is false during the handshake. Forwarded means that DNAT passes it on.
	Admitted, Forwarded bool
	// Closed means that it has given its slot back.
	Closed bool
}

// EachTracked walks the kernel's table of connections. It needs CAP_NET_ADMIN.
func EachTracked(each func(Tracked)) error {
	conn, err := nfnetlink.Dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	err = nfnetlink.Dump(conn, unix.NFNL_SUBSYS_CTNETLINK, conntrackGet, func(m netlink.Message) {
		body := nfnetlink.Body(m)
		labels, state, status := nfnetlink.Find(body, ctaLabels), nfnetlink.Find(body, ctaProtoinfo, protoinfoTCP, tcpState), nfnetlink.Find(body, ctaStatus)
		if !opening.in(labels) || refused.in(labels) || len(state) != 1 || len(status) != 4 {
			return
		}
		tuple := nfnetlink.Find(body, ctaOriginal)
		each(Tracked{
			Remote: tupleEnd(tuple, 1), Local: tupleEnd(tuple, 2),
			Admitted: judged.in(labels), Forwarded: nfnetlink.Order.Uint32(status)&statusDNAT != 0,
			Closed: state[0] == tcpTimeWait || state[0] == tcpClose,
		})
	})
	if err != nil {
		return fmt.Errorf("list tracked connections (this needs the nf_conntrack_netlink module): %w", err)
	}
	return nil
}

func (l label) in(labels []byte) bool { return len(labels) == 16 && labels[l/8]&(1<<(l%8)) != 0 }

// tupleEnd reads the source, 1, or the destination, 2.
func tupleEnd(tuple []byte, end uint16) netip.AddrPort {
	ip, port := nfnetlink.Find(tuple, tupleIP, end), nfnetlink.Find(tuple, tupleProto, end+1)
	if ip == nil {
		ip = nfnetlink.Find(tuple, tupleIP, end+2)
	}
	addr, ok := netip.AddrFromSlice(ip)
	if !ok || len(port) != 2 {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(addr, nfnetlink.Order.Uint16(port))
}

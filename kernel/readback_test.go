package kernel

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"

	"github.com/hv-edge/hv-edge/kernel/internal/nfnetlink"
	"github.com/hv-edge/hv-edge/kernel/internal/xdp"
)

// held reads the running bans back from the kernel.
func (r *rig) held() map[netip.Prefix]time.Time {
	r.Helper()
	r.fw.mu.Lock()
	defer r.fw.mu.Unlock()
	held := map[netip.Prefix]time.Time{}
	visit := func(p netip.Prefix, expires time.Time) { held[p] = expires }
	r.must(r.host.Do(func() error {
		switch l := r.fw.active[0]; l.name {
		case XDP:
			return l.backend.(*xdp.Backend).Filter.Bans(visit)
		case Nftables:
			return readNftablesBans(visit)
		default:
			return readIpsetBans(visit)
		}
	}))
	return held
}

func readIpsetBans(visit func(netip.Prefix, time.Time)) error {
	for _, name := range []string{"v4", "v4_all", "v6", "v6_all"} {
		entries, err := ReadIpset("hv_edge_banned_"+name, maxCapacity)
		if err != nil {
			return err
		}
		if strings.HasSuffix(name, "_all") && len(entries) == 2 { // the two halves of a /0
			visit(netip.PrefixFrom(entries[0].Prefix.Addr(), 0).Masked(), entries[0].Expires)
			continue
		}
		for _, e := range entries {
			visit(e.Prefix, e.Expires)
		}
	}
	return nil
}

func readNftablesBans(visit func(netip.Prefix, time.Time)) error {
	// The kernel walks a set anew for every page of a dump, and sizes pages by
	// the largest read seen on the socket. One large read makes it 8 times faster.
	conn, err := nftables.New(nftables.WithSockOptions(func(socket *netlink.Conn) error {
		_, err := socket.Send(netlink.Message{Header: netlink.Header{Type: netlink.Noop, Flags: netlink.Request | netlink.Acknowledge}})
		return errors.Join(err, nfnetlink.Drain(socket, func(netlink.Message) {}))
	}))
	if err != nil {
		return err
	}
	sets, err := conn.GetSets(&nftables.Table{Family: nftables.TableFamilyINet, Name: "hv_edge"})
	if err != nil {
		return err
	}
	for _, set := range sets {
		if !strings.HasPrefix(set.Name, "banned_") {
			continue
		}
		var version, bits int
		_, errName := fmt.Sscanf(set.Name, "banned_v%d_%d_", &version, &bits)
		now := time.Now()
		elements, err := conn.GetSetElements(set)
		if err := errors.Join(errName, err); err != nil {
			return err
		}
		for _, element := range elements {
			addr, _ := netip.AddrFromSlice(element.Key)
			var expires time.Time
			if element.Timeout != 0 {
				expires = now.Add(element.Expires)
			}
			visit(netip.PrefixFrom(addr, bits), expires)
		}
	}
	return nil
}

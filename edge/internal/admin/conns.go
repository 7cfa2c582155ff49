package admin

import (
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
)

// connections describes the live connections from within a prefix, or all for the zero prefix, in address order.
func (a *Admin) connections(now time.Time, within netip.Prefix) []control.Conn {
	wanted := func(addr netip.Addr) bool { return !within.IsValid() || within.Contains(addr) }
	reports := append(a.Supervisor.Conns(within), a.Watcher.Reports(wanted)...)
	rows := make([]control.Conn, len(reports))
	for i, r := range reports {
		rows[i] = control.Conn{
			Remote: r.Remote, Local: r.Local, Protocol: r.Protocol, State: r.State, Since: date(now, r.Opened),
			KernelRTT: measured(r.KernelRTT), AppRTT: measured(r.AppRTT), TransportRTT: measured(r.TransportRTT),
			Retransmits: r.Retransmits, WindowStalled: milliseconds(r.WindowStalled), Verdict: string(r.Verdict),
			Place: a.atlas.Locate(r.Remote.Addr()),
		}
	}
	slices.SortFunc(rows, func(x, y control.Conn) int { return x.Remote.Compare(y.Remote) })
	return rows
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

func measured(d time.Duration) *float64 {
	if d == 0 {
		return nil
	}
	return new(milliseconds(d))
}

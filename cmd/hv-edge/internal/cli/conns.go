package cli

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/edge/control"
)

var (
	verdicts = []string{"unknown", "clean", "far", "lossy", "holding"}
	// Each puts the worst last, where a terminal leaves it in view.
	connOrders = map[string]func(a, b control.Conn) int{
		"remote":      func(a, b control.Conn) int { return a.Remote.Compare(b.Remote) },
		"age":         func(a, b control.Conn) int { return b.Since.Compare(a.Since) },
		"kernel":      func(a, b control.Conn) int { return cmp.Compare(valueOr(a.KernelRTT, 0), valueOr(b.KernelRTT, 0)) },
		"app":         func(a, b control.Conn) int { return cmp.Compare(valueOr(a.AppRTT, 0), valueOr(b.AppRTT, 0)) },
		"retransmits": func(a, b control.Conn) int { return cmp.Compare(a.Retransmits, b.Retransmits) },
		"verdict": func(a, b control.Conn) int {
			return cmp.Compare(slices.Index(verdicts, a.Verdict), slices.Index(verdicts, b.Verdict))
		},
	}
)

func (a *app) connsCommand() *cobra.Command {
	var within netip.Prefix
	var order string
	var wanted []string
	command := a.withJSON(&cobra.Command{
		Use:   "conns",
		Short: "Show live connections, with their round trips and verdicts",
		Long: `Show live connections. KERNEL is the round trip of TCP's acknowledgements, and
APP that of the client's TLS handshake, in milliseconds.

  clean     both are short
  far       both are long
  lossy     packets went missing: a bad network, not a bad peer
  holding   the network is quick, but the client sits on its answers
  unknown   one is missing: QUIC, a proxy, a watched port, or no handshake yet`,
		Example: `  hv-edge conns --verdict holding,lossy
  hv-edge conns --within 198.51.100.0/24 --sort app`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if connOrders[order] == nil {
				return usagef("--sort: %q is not remote, age, kernel, app, retransmits or verdict", order)
			}
			if i := slices.IndexFunc(wanted, func(v string) bool { return !slices.Contains(verdicts, v) }); i >= 0 {
				return usagef("--verdict: %q is not one of %s", wanted[i], list(verdicts, ""))
			}
			conns, err := socket.Get[[]control.Conn](command.Context(), a.stateDir, control.RouteConns, nil)
			if err != nil {
				return err
			}
			conns = slices.DeleteFunc(conns, func(c control.Conn) bool {
				return within.IsValid() && !within.Contains(c.Remote.Addr()) || wanted != nil && !slices.Contains(wanted, c.Verdict)
			})
			slices.SortStableFunc(conns, connOrders[order])
			return show(a, conns, func() { a.printConns(conns, len(conns)) })
		},
	})
	addWithin(command, &within, "peers")
	command.Flags().StringSliceVar(&wanted, "verdict", nil, "only these `verdicts`")
	command.Flags().StringVar(&order, "sort", "remote", "sort by `column`: remote, age, kernel, app, retransmits or verdict")
	return command
}

// printConns lists at most that many, and counts them all.
func (a *app) printConns(conns []control.Conn, most int) {
	if len(conns) == 0 {
		a.say("No connections.")
		return
	}
	byVerdict := map[string]int{}
	t := newTable("REMOTE", ">PORT", "PROTOCOL", "STATE", ">AGE", ">KERNEL", ">APP", ">RETX", "VERDICT")
	for i, c := range conns {
		if byVerdict[c.Verdict]++; i >= most {
			continue
		}
		verdict := c.Verdict
		if c.TransportRTT != nil {
			verdict += " (QUIC's own RTT: " + roundTrip(c.TransportRTT) + ")"
		}
		t.add(c.Remote.String(), strconv.Itoa(int(c.Local.Port())), c.Protocol, c.State, units.Rough(time.Since(c.Since)),
			roundTrip(c.KernelRTT), roundTrip(c.AppRTT), figure(c.Retransmits), verdict)
	}
	t.write(a.out)
	a.say("")
	a.say("%s: %s", counted(len(conns), "connection"), tally(byVerdict))
}

func roundTrip(milliseconds *float64) string {
	if milliseconds == nil {
		return "-"
	}
	return strconv.FormatFloat(*milliseconds, 'f', 1, 64)
}

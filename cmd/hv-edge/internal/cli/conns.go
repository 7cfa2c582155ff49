package cli

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/hv-edge/hv-edge/edge"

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
	printAll := func(conns []control.Conn) { a.printConns(conns, len(conns)) }
	command := a.withJSON(&cobra.Command{
		Use:   "conns",
		Short: "List open connections, with their round-trip times",
		Long: `List open connections. KERNEL is the round trip of TCP's acknowledgements, and
APP that of the client's TLS handshake, in milliseconds. RETX counts retransmissions.
VERDICT compares the two times:

  clean     both are short
  far       both are long
  lossy     packets were lost: a bad network, not a bad client
  holding   the network is fast, but the client delays its TLS replies
  unknown   one is missing: QUIC, a proxy, a watched port, or no handshake yet`,
		Example: `  hv-edge conns --verdict holding,lossy
  hv-edge conns --within 198.51.100.0/24 --sort app`,
		Args: cobra.NoArgs,
		RunE: showResult(a, printAll, func(ctx context.Context, _ []string) ([]control.Conn, error) {
			for _, verdict := range wanted {
				if _, err := oneOf(verdicts...)(verdict); err != nil {
					return nil, usagef("--verdict: %w", err)
				}
			}
			conns, err := socket.Get[[]control.Conn](ctx, a.stateDir, control.RouteConns, nil)
			conns = slices.DeleteFunc(conns, func(c control.Conn) bool {
				return within.IsValid() && !within.Contains(c.Remote.Addr()) || wanted != nil && !slices.Contains(wanted, c.Verdict)
			})
			slices.SortStableFunc(conns, connOrders[order])
			return conns, err
		}),
	})
	addFlag(command, &within, "within", "", "only clients inside this `prefix`", edge.ParsePrefix)
	command.Flags().StringSliceVar(&wanted, "verdict", nil, "only these `verdicts`")
	addFlag(command, &order, "sort", "remote", "sort by `column`: remote, age, kernel, app, retransmits or verdict", oneOf(slices.Sorted(maps.Keys(connOrders))...))
	return command
}

// printConns lists up to limit, and counts them all.
func (a *app) printConns(conns []control.Conn, limit int) {
	if len(conns) == 0 {
		a.printLine("No connections.")
		return
	}
	byVerdict := map[string]int{}
	placed := slices.ContainsFunc(conns, func(c control.Conn) bool { return c.Place != control.Place{} })
	t := newTable(append([]string{"REMOTE", ">PORT", "PROTOCOL", "STATE", ">AGE", ">KERNEL", ">APP", ">RETX", "VERDICT"}, cellsIf(placed, "PLACE")...)...)
	for i, c := range conns {
		if byVerdict[c.Verdict]++; i >= limit {
			continue
		}
		verdict := c.Verdict
		if c.TransportRTT != nil {
			verdict += " (QUIC's own RTT: " + roundTrip(c.TransportRTT) + ")"
		}
		t.add(append([]string{
			c.Remote.String(), strconv.Itoa(int(c.Local.Port())), c.Protocol, c.State, units.Rough(time.Since(c.Since)),
			roundTrip(c.KernelRTT), roundTrip(c.AppRTT), commas(c.Retransmits), verdict,
		}, cellsIf(placed, describePlace(c.Place))...)...)
	}
	t.write(a.out)
	a.printLine("")
	a.printLine("%s: %s", plural(len(conns), "connection"), tally(byVerdict))
}

func roundTrip(milliseconds *float64) string {
	if milliseconds == nil {
		return "-"
	}
	return strconv.FormatFloat(*milliseconds, 'f', 1, 64)
}

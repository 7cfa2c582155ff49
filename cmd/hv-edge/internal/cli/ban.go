package cli

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/host"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/edge/control"
)

func (a *app) banCommand() *cobra.Command {
	var request control.BanRequest
	var force bool
	printResult := func(result control.BanResult) { a.printBanResult(result, request.For) }
	command := a.withJSON(&cobra.Command{
		Use:   "ban PREFIX...",
		Short: "Ban addresses or prefixes by hand",
		Long: `Ban addresses or prefixes: all of them, or none if one is refused.

The bans are on disk and in the kernel when the command returns. No ban shortens
another: to shorten one, unban it first.`,
		Example: `  hv-edge ban 198.51.100.7
  hv-edge ban 203.0.113.0/24 2001:db8:bad::/48 --for 7d --reason "scraper"`,
		Args: needsPrefixes,
		RunE: showResult(a, printResult, func(ctx context.Context, args []string) (result control.BanResult, err error) {
			if request.Prefixes, err = parsePrefixes(args); err == nil && !force {
				err = checkRisks(request.Prefixes)
			}
			if err != nil {
				return result, err
			}
			return socket.Post[control.BanResult](ctx, a.stateDir, control.RouteBan, request)
		}),
	})
	addFlag(command, &request.For, "for", "1d", "a `duration` such as 90s, 15m, 7d or forever", units.ParseTerm)
	command.Flags().StringVar(&request.Reason, "reason", "", "`text` to show in the ban table, up to 200 characters")
	command.Flags().BoolVar(&force, "force", false, "ban a huge prefix, or one that covers your own SSH connection")
	return command
}

func (a *app) printBanResult(result control.BanResult, term time.Duration) {
	if len(result.Made) > 0 {
		a.printLine("Banned %s %s, enforced by %s.", namePrefixes(result.Made), describeTerm(term), joinOr(result.EnforcedBy, "nothing while the mode is observe"))
	}
	for _, b := range firstNamed(result.Kept) {
		a.printLine("Kept the longer ban on %s (%s).", units.Prefix(b.Prefix), describeLeft(b.Expires))
	}
	for _, s := range firstNamed(result.Spared) {
		a.printLine("Still allowed: %s (%s, from %s).", units.Prefix(s.Prefix), s.Kind, s.From)
	}
	if more := max(0, len(result.Kept)-maxNamed) + max(0, len(result.Spared)-maxNamed); more > 0 {
		a.printLine("And %s more like these; --json lists them all.", commas(more))
	}
}

// maxNamed is how many things a message names before it counts them instead.
const maxNamed = 5

func firstNamed[T any](items []T) []T { return items[:min(len(items), maxNamed)] }

func namePrefixes(bans []control.Ban) string {
	var names []string
	for i, b := range bans {
		if i == 0 || b.Prefix != bans[i-1].Prefix {
			names = append(names, units.Prefix(b.Prefix))
		}
	}
	if len(names) > maxNamed {
		return plural(len(names), "prefix")
	}
	return joinOr(names, "")
}

func describeTerm(term time.Duration) string {
	if term == 0 {
		return "forever"
	}
	return "for " + units.Exact(term)
}

func describeLeft(expires *time.Time) string {
	if expires == nil {
		return "permanent"
	}
	return timeLeft(time.Now(), expires) + " left"
}

// A million IPv4 addresses, or a whole provider's IPv6.
const widest4, widest6 = 12, 32

// checkRisks refuses the bans that are usually a typing mistake.
func checkRisks(prefixes []netip.Prefix) error {
	caller := host.SSHClient()
	for _, p := range prefixes {
		if p.Contains(caller) {
			return fmt.Errorf("%s covers %v, where your SSH connection comes from; add --force if you mean it", units.Prefix(p), caller)
		}
		if p.Addr().Is4() && p.Bits() < widest4 || p.Addr().Is6() && p.Bits() < widest6 {
			return fmt.Errorf("%v is huge: wider than a /%d in IPv4 or a /%d in IPv6; add --force if you mean it", p, widest4, widest6)
		}
	}
	return nil
}

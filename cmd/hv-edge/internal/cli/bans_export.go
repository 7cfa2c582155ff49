package cli

import (
	"encoding/csv"
	"fmt"
	"io"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go4.org/netipx"

	"github.com/hv-edge/hv-edge/edge/control"
)

// banFormats write bans for other programs. A failed write shows when the output is flushed.
var banFormats = map[string]func(w io.Writer, now time.Time, bans []control.Ban){
	"csv": writeCSV, "plain": writePlain, "ipset": writeIpset, "nft": writeNft,
}

func writeCSV(w io.Writer, _ time.Time, bans []control.Ban) {
	_ = csv.NewWriter(w).WriteAll(csvRows(bans))
}

func writeWideCSV(w io.Writer, bans []control.Ban) {
	rows := csvRows(bans)
	rows[0] = append(rows[0], "dropped", "last_dropped", "country", "asn", "network", "by")
	for i, b := range bans {
		last := ""
		if b.Dropped > 0 {
			last = b.LastDropped.Format(time.RFC3339)
		}
		rows[i+1] = append(rows[i+1], fmt.Sprint(b.Dropped), last, b.Country, fmt.Sprint(b.ASN), escapeFormula(b.Network), escapeFormula(b.By))
	}
	_ = csv.NewWriter(w).WriteAll(rows)
}

func csvRows(bans []control.Ban) [][]string {
	rows := [][]string{{"prefix", "origin", "reason", "since", "expires", "count"}}
	for _, b := range bans {
		expires := ""
		if b.Expires != nil {
			expires = b.Expires.Format(time.RFC3339)
		}
		rows = append(rows, []string{b.Prefix.String(), originOf(b), escapeFormula(b.Reason), b.Since.Format(time.RFC3339), expires, strconv.Itoa(b.Count)})
	}
	return rows
}

// Where the comma is the decimal mark, a spreadsheet starts a new cell at each semicolon, quoted or not.
var formulaStart = regexp.MustCompile(`(^|;)([ "]*[=+@-])`)

// escapeFormula makes a spreadsheet take the cell as text.
func escapeFormula(cell string) string {
	return formulaStart.ReplaceAllString(printable(cell), "$1'$2")
}

var never = time.Unix(1<<40, 0)

// timedPrefix is a prefix to drop until a time, which may be never.
type timedPrefix struct {
	prefix netip.Prefix
	until  time.Time
}

// secondsLeft is zero for a permanent ban. It rounds up, so that a ban about to end does not become permanent.
func (s timedPrefix) secondsLeft(now time.Time) int64 {
	if s.until.Equal(never) {
		return 0
	}
	return max(1, s.until.Unix()-now.Unix())
}

// effective returns the bans that add anything, in address order: not those that
// are on the allow list, or that lie in one that lasts as long.
func effective(bans []control.Ban) (kept []timedPrefix) {
	var all, open []timedPrefix
	for _, b := range bans {
		if !b.Spared {
			all = append(all, timedPrefix{b.Prefix, valueOr(b.Expires, never)})
		}
	}
	slices.SortFunc(all, func(a, b timedPrefix) int {
		if a.prefix == b.prefix {
			return b.until.Compare(a.until)
		}
		return a.prefix.Compare(b.prefix)
	})
	for _, s := range all {
		for len(open) > 0 && !open[len(open)-1].prefix.Overlaps(s.prefix) {
			open = open[:len(open)-1]
		}
		if len(open) == 0 || s.until.After(open[len(open)-1].until) {
			open, kept = append(open, s), append(kept, s)
		}
	}
	return kept
}

// disjoint cuts each effective ban around the longer-lived ones inside it.
func disjoint(bans []timedPrefix) (pieces []timedPrefix) {
	for i, outer := range bans {
		var left netipx.IPSetBuilder
		left.AddPrefix(outer.prefix)
		for _, inner := range bans[i+1:] {
			if !outer.prefix.Overlaps(inner.prefix) {
				break
			}
			left.RemovePrefix(inner.prefix)
		}
		rest, _ := left.IPSet() // It fails only for an invalid prefix.
		for _, prefix := range rest.Prefixes() {
			pieces = append(pieces, timedPrefix{prefix, outer.until})
		}
	}
	return pieces
}

func writePlain(w io.Writer, _ time.Time, bans []control.Ban) {
	for _, s := range effective(bans) {
		fmt.Fprintln(w, s.prefix)
	}
}

func exportSet(prefix netip.Prefix) string {
	if prefix.Addr().Is4() {
		return "hv_bans_v4"
	}
	return "hv_bans_v6"
}

func writeIpset(w io.Writer, now time.Time, bans []control.Ban) {
	const longestTimeout = 2_147_483
	fmt.Fprint(w, `create hv_bans_v4 hash:net family inet maxelem 4194304 timeout 0 -exist
create hv_bans_v6 hash:net family inet6 maxelem 4194304 timeout 0 -exist
flush hv_bans_v4
flush hv_bans_v6
`)
	for _, s := range effective(bans) {
		prefixes := []netip.Prefix{s.prefix}
		// A set cannot hold /0, so it gets the two halves.
		if s.prefix.Bits() == 0 {
			prefixes = []netip.Prefix{netip.PrefixFrom(s.prefix.Addr(), 1), netip.PrefixFrom(netipx.PrefixLastIP(s.prefix), 1).Masked()}
		}
		for _, prefix := range prefixes {
			fmt.Fprintf(w, "add %s %v timeout %d -exist\n", exportSet(prefix), prefix, min(s.secondsLeft(now), longestTimeout))
		}
	}
}

func writeNft(w io.Writer, now time.Time, bans []control.Ban) {
	const day = 24 * 60 * 60
	elements := map[string][]string{}
	// An interval set refuses elements that overlap.
	for _, s := range disjoint(effective(bans)) {
		element := s.prefix.String()
		if left := s.secondsLeft(now); left > 0 {
			element += fmt.Sprintf(" timeout %dd%ds", left/day, left%day)
		}
		elements[exportSet(s.prefix)] = append(elements[exportSet(s.prefix)], element)
	}
	fmt.Fprint(w, `table inet hv_bans {
	set hv_bans_v4 { type ipv4_addr; flags interval, timeout; }
	set hv_bans_v6 { type ipv6_addr; flags interval, timeout; }
}
`)
	for _, set := range []string{"hv_bans_v4", "hv_bans_v6"} {
		fmt.Fprintf(w, "flush set inet hv_bans %s\n", set)
		if len(elements[set]) > 0 {
			fmt.Fprintf(w, "add element inet hv_bans %s {\n\t%s\n}\n", set, strings.Join(elements[set], ",\n\t"))
		}
	}
}

package bans

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

func TestEveryChangeIsAnEvent(t *testing.T) {
	l, host := limits.Strict()
	start, table := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), NewTable(host, nil)
	var got []string
	table.Subscribe(func(e Event) {
		kind := map[EventKind]string{Banned: "banned", Lifted: "lifted", Expired: "expired"}[e.Kind]
		got = append(got, fmt.Sprintf("%s %v %q %s", kind, e.Ban.Origin, e.Ban.Reason, e.Cause.Service))
	})
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	prefix := netip.MustParsePrefix("192.0.2.1/32")
	flood := Request{Source: prefix, Cause: Cause{Service: "web", Rule: "flood", Evidence: "a\nlot"}}

	_, err := table.AutoBan(start, flood, &l)
	must(err)
	table.Expire(start.Add(l.Ladder[0] - 1))
	// The end of the first ban is reported before the second, even without a call of Expire.
	second, err := table.AutoBan(start.Add(l.Ladder[0]), flood, &l)
	must(err)
	table.Expire(start.Add(time.Hour))
	table.Remove(second)

	manual, _, err := table.Add(start, []Ban{{Prefix: prefix, Reason: "one"}, {Prefix: prefix, Reason: "two"}})
	must(err)
	table.Remove(append(manual, manual...))
	must(table.Put(Ban{Prefix: prefix}))
	table.Replace(Ipset, []Ban{{Prefix: prefix}})
	table.Replace(Ipset, []Ban{{Prefix: prefix}})
	table.Replace(Ipset, nil)

	want := []string{
		`banned auto "flood: a lot" web`, `expired auto "flood: a lot" `,
		`banned auto "flood: a lot" web`, `expired auto "flood: a lot" `,
		`banned manual "one" `, `banned manual "two" `, `lifted manual "one" `, `lifted manual "two" `,
		`banned remote "" `, `banned ipset "" `, `lifted ipset "" `,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

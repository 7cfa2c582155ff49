package bans

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

var (
	start  = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	prefix = netip.MustParsePrefix
)

func strict(change func(*limits.Limits, *limits.Host)) (*Table, *limits.Limits) {
	l, h := limits.Strict()
	if change != nil {
		change(&l, &h)
	}
	return NewTable(h, nil), &l
}

func add(t *testing.T, table *Table, text string, term time.Duration) (made, kept []Ban) {
	t.Helper()
	ban := Ban{Prefix: prefix(text)}
	if term > 0 {
		ban.Expires = start.Add(term)
	}
	made, kept, err := table.Add(start, []Ban{ban})
	if err != nil {
		t.Fatal(err)
	}
	return made, kept
}

func convict(t *testing.T, table *Table, l *limits.Limits, now time.Time, source string) []Ban {
	t.Helper()
	made, err := table.AutoBan(now, Request{Source: prefix(source), LeastRung: 1}, l)
	if err != nil {
		t.Fatal(err)
	}
	return made
}

func TestAnEndedBanHidesNoWiderOne(t *testing.T) {
	table, _ := strict(nil)
	add(t, table, "198.51.100.129/32", time.Second)
	add(t, table, "198.51.100.128/25", time.Minute)
	add(t, table, "0.0.0.0/0", time.Hour)
	for after, want := range map[time.Duration]bool{0: true, time.Second: true, time.Minute: true, time.Hour: false} {
		if banned, _ := table.Blocks(start.Add(after), netip.MustParseAddr("198.51.100.129")); banned != want {
			t.Errorf("after %v: want %v", after, want)
		}
	}
	if banned, _ := table.Blocks(start, netip.MustParseAddr("2001:db8::1")); banned {
		t.Error("an IPv4 ban covers IPv6")
	}
}

func TestNoBanShortensAnother(t *testing.T) {
	table, l := strict(nil)
	add(t, table, "192.0.2.1/32", time.Hour)
	if made, kept := add(t, table, "192.0.2.1/32", time.Minute); len(made) != 0 || !kept[0].Expires.Equal(start.Add(time.Hour)) {
		t.Errorf("made %v, kept %v", made, kept)
	}
	add(t, table, "192.0.2.1/32", 0)
	add(t, table, "192.0.2.1/32", 2*time.Hour)
	convict(t, table, l, start, "192.0.2.1/32")
	if banned, _ := table.Blocks(start.AddDate(50, 0, 0), netip.MustParseAddr("192.0.2.1")); !banned {
		t.Error("the permanent ban ended")
	}
}

func TestQuotasAreSeparateAndAddIsAllOrNothing(t *testing.T) {
	table, l := strict(func(_ *limits.Limits, h *limits.Host) { h.AutoBans, h.ManualBans = 1, 2 })
	convict(t, table, l, start, "192.0.2.1/32")
	add(t, table, "192.0.2.2/32", time.Minute)
	two := []Ban{{Prefix: prefix("192.0.2.3/32")}, {Prefix: prefix("192.0.2.4/32")}}
	if _, _, err := table.Add(start, two); err == nil || len(table.All()) != 2 {
		t.Fatalf("error %v, table %v", err, table.All())
	}
	if _, _, err := table.Add(start.Add(time.Minute), two); err != nil {
		t.Errorf("an ended ban did not give way: %v", err)
	}
}

func TestHistoryLastsUntilItsCountHasDecayed(t *testing.T) {
	table, l := strict(nil)
	convict(t, table, l, start, "192.0.2.1/32")
	add(t, table, "192.0.2.2/32", time.Minute)
	feed, week := table.Follow(), start.AddDate(0, 0, 7)
	for _, step := range []struct {
		now     time.Time
		dropped string
	}{{week.Add(-time.Second), "192.0.2.2/32"}, {week, "192.0.2.1/32"}} {
		table.Sweep(step.now)
		if changed := feed.Take(); !slices.Equal(changed, []netip.Prefix{prefix(step.dropped)}) || table.At(changed[0]) != nil {
			t.Errorf("at %v: %v changed, want only %s gone", step.now, changed, step.dropped)
		}
	}
}

func TestBannedSourcesCollapseIntoTheirSubnet(t *testing.T) {
	table, l := strict(nil)
	source := func(i int) string { return fmt.Sprintf("2001:db8:1:%x::/64", i) }
	// Bans that have ended do not count, and neither does a whole /56.
	convict(t, table, l, start.Add(-time.Hour), source(999))
	for i := range 256 {
		if made := convict(t, table, l, start, source(i)); len(made) != 1 {
			t.Fatalf("collapsed at %d", i)
		}
	}
	made := convict(t, table, l, start, source(256))
	if len(made) != 2 || made[1].Prefix != prefix("2001:db8:1::/48") || made[1].Expires.Sub(start) != 5*time.Minute {
		t.Fatalf("%+v", made)
	}
	if running, held, _ := table.Fill(start, Auto); running != 1 || held != 259 {
		t.Errorf("%d running of %d: want the subnet alone, and its members' history", running, held)
	}
}

func TestAFollowerSeesACollapseWhole(t *testing.T) {
	table, l := strict(func(l *limits.Limits, _ *limits.Host) { l.CollapseAfter = 20 })
	feed, done := table.Follow(), make(chan struct{})
	go func() {
		defer close(done)
		for i := range 500 * l.CollapseAfter {
			source := prefix(fmt.Sprintf("2001:db8:%x:%x::/64", i/l.CollapseAfter, i))
			if _, err := table.AutoBan(start, Request{Source: source, LeastRung: 1}, l); err != nil {
				t.Error(err)
			}
		}
	}()
	wide, early := map[netip.Prefix]bool{}, 0
	for last := false; !last; {
		select {
		case <-done:
			last = true
		case <-feed.Wake():
		}
		_, found := table.Changes(feed)
		for _, b := range found {
			if b.Prefix.Bits() == 48 {
				wide[b.Prefix] = true
			}
		}
		for _, b := range found {
			if !b.Running(start) && !wide[l.Subnet(b.Prefix.Addr())] {
				early++
			}
		}
	}
	if len(wide) != 500 || early > 0 {
		t.Errorf("%d subnets were banned, and %d sources were let go ahead of their subnet's ban", len(wide), early)
	}
}

func TestReplaceAnnouncesOnlyWhatChanged(t *testing.T) {
	table, _ := strict(nil)
	kept, dropped, added := prefix("10.0.0.0/8"), prefix("172.16.0.0/12"), prefix("192.168.0.0/16")
	table.Replace(Ipset, []Ban{{Prefix: kept, Expires: start}, {Prefix: dropped}})
	feed := table.Follow()
	table.Replace(Ipset, []Ban{{Prefix: kept, Expires: start.Add(time.Second)}, {Prefix: added}})
	if changed := slices.SortedFunc(slices.Values(feed.Take()), netip.Prefix.Compare); !slices.Equal(changed, []netip.Prefix{dropped, added}) {
		t.Errorf("changed: %v", changed)
	}
}

func TestCleanReason(t *testing.T) {
	for text, want := range map[string]string{
		"two\r\nlines\n":         "two  lines",
		"\x1b[2J\u202eé\xff":     "\ufffd[2J\ufffdé\ufffd",
		strings.Repeat("é", 300): strings.Repeat("é", MaxReason),
	} {
		if got := CleanReason(text); got != want {
			t.Errorf("%q: got %q", text, got)
		}
	}
}

func TestASubnetIsBannedOnlyIfAskedAndWithinTheWindow(t *testing.T) {
	for after, want := range map[int]int{0: 1, 3: 2} {
		table, l := strict(func(l *limits.Limits, _ *limits.Host) { l.SubnetBanAfter = after })
		for i, minutes := range []int{0, 6, 11} {
			if made := convict(t, table, l, start.Add(time.Duration(minutes)*time.Minute), fmt.Sprintf("192.0.2.%d/32", i)); len(made) != 1 {
				t.Fatalf("banned the subnet at minute %d", minutes)
			}
		}
		if made := convict(t, table, l, start.Add(15*time.Minute), "192.0.2.9/32"); len(made) != want || want == 2 && made[1].Prefix != prefix("192.0.2.0/24") {
			t.Errorf("after %d: %+v", after, made)
		}
	}
}

func TestSoftBansCollapseSoftly(t *testing.T) {
	table, l := strict(func(l *limits.Limits, _ *limits.Host) {
		l.SoftBan, l.CollapseAfter, l.SubnetBanAfter = time.Minute, 3, 2
	})
	for i := range 3 {
		made, err := table.AutoBan(start, Request{Source: prefix(fmt.Sprintf("2001:db8:1:%x::/64", i)), Soft: true}, l)
		if collapsed := len(made) == 2; err != nil || collapsed != (i == 2) || !made[len(made)-1].Soft {
			t.Fatalf("ban %d: %+v, %v", i, made, err)
		}
	}
}

package share

import (
	"fmt"
	"maps"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

var (
	start    = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	abuser   = netip.MustParsePrefix("198.51.100.66/32")
	testCaps = Caps{Longest: 24 * time.Hour, Widest4: 24, Widest6: 48, PerSecond: 1}
)

type testHost struct {
	*Replica
	t    *testing.T
	disk map[string][]byte
}

func newHost(t *testing.T, name string) *testHost {
	h := &testHost{Replica: &Replica{host: name}, t: t, disk: map[string][]byte{}}
	h.restart(start)
	return h
}

// restart keeps what is stored: the replica's records, and the host's own bans.
func (h *testHost) restart(now time.Time) {
	var own []bans.Ban
	if h.table != nil {
		changes, _ := h.Unsaved()
		maps.Copy(h.disk, changes)
		maps.DeleteFunc(h.disk, func(_ string, value []byte) bool { return value == nil })
		for _, b := range h.table.All() {
			if b.Origin != bans.Remote {
				own = append(own, b)
			}
		}
	}
	_, host := limits.Strict()
	var err error
	if h.Replica, err = NewReplica(now, h.host, testCaps, 1000, bans.NewTable(host, own), func(netip.Prefix) {}, h.disk); err != nil {
		h.t.Fatal(err)
	}
}

func (h *testHost) ban(now time.Time, prefix netip.Prefix, term time.Duration) {
	b := bans.Ban{Prefix: prefix, Since: now, Reason: "from " + h.host}
	if term > 0 {
		b.Expires = now.Add(term)
	}
	if _, _, err := h.table.Add(now, []bans.Ban{b}); err != nil {
		h.t.Fatal(err)
	}
}

// tell delivers what h now says about prefix.
func (h *testHost) tell(now time.Time, prefix netip.Prefix, others ...*testHost) {
	for _, other := range others {
		for _, kind := range []kind{banKind, unbanKind} {
			k := key{h.host, kind, prefix}
			other.receive(now, k, h.ownValue(now, k))
		}
	}
}

// expect describes the running bans as "origin:host", in one line.
func (h *testHost) expect(now time.Time, prefix netip.Prefix, want string) {
	h.t.Helper()
	var got []string
	for _, b := range h.table.At(prefix) {
		if b.Running(now) {
			got = append(got, strings.TrimSuffix(b.Origin.String()+":"+b.Host, ":"))
		}
	}
	if strings.Join(got, " ") != want {
		h.t.Errorf("%s holds %q on %v at %v, want %q", h.host, got, prefix, now.Sub(start), want)
	}
}

func TestOnlyAHostsOwnFirmBansAreShared(t *testing.T) {
	a, b, c := newHost(t, "a"), newHost(t, "b"), newHost(t, "c")
	l, _ := limits.Strict()
	l.SoftBan = time.Minute
	soft := netip.MustParsePrefix("203.0.113.1/32")
	for prefix, isSoft := range map[netip.Prefix]bool{abuser: false, soft: true} {
		if _, err := a.table.AutoBan(start, bans.Request{Source: prefix, Soft: isSoft, LeastRung: 1}, &l); err != nil {
			t.Fatal(err)
		}
		a.tell(start, prefix, b)
		b.tell(start, prefix, c)
		c.expect(start, prefix, "")
	}
	b.expect(start, abuser, "remote:a")
	b.expect(start, soft, "")
	b.expect(start.Add(time.Minute), abuser, "")
}

func TestTheLongestBanStandsAndAShorterOneSurvivesIt(t *testing.T) {
	a, b, c := newHost(t, "a"), newHost(t, "b"), newHost(t, "c")
	a.ban(start, abuser, time.Hour)
	b.ban(start, abuser, 2*time.Hour)
	b.tell(start, abuser, c)
	a.tell(start, abuser, c)
	c.expect(start, abuser, "remote:b")
	b.table.Remove(b.table.At(abuser))
	b.tell(start, abuser, c)
	c.expect(start, abuser, "remote:a")
}

func TestAnUnbanDoesNotComeBackToLife(t *testing.T) {
	a, b, c := newHost(t, "a"), newHost(t, "b"), newHost(t, "c")
	// a's clock is an hour fast, which must not make its ban look newer than the unban.
	a.ban(start.Add(time.Hour), abuser, 0)
	a.tell(start, abuser, b, c)
	b.Lift(start, []netip.Prefix{abuser}, "", true)
	b.restart(start)
	a.tell(start, abuser, b)
	b.expect(start, abuser, "")

	b.tell(start, abuser, c)
	c.keepOnly(start, nil)
	a.tell(start, abuser, c)
	c.expect(start, abuser, "")
	b.tell(start, abuser, a)
	a.expect(start, abuser, "")

	a.ban(start.Add(time.Hour+time.Second), abuser, 0)
	b.tell(start, abuser, a)
	a.tell(start, abuser, b)
	a.expect(start, abuser, "manual")
	b.expect(start, abuser, "remote:a")
}

func TestRevokingAHostStaysLocal(t *testing.T) {
	a, b, c := newHost(t, "a"), newHost(t, "b"), newHost(t, "c")
	a.ban(start, abuser, 2*time.Hour)
	c.ban(start, abuser, time.Hour)
	a.tell(start, abuser, b)
	c.tell(start, abuser, b)
	b.Lift(start, b.PrefixesOf("a"), "a", false)
	b.expect(start, abuser, "remote:c")
	b.tell(start, abuser, a)
	a.expect(start, abuser, "manual")

	ignoring := testCaps
	ignoring.Ignored = []string{"c"}
	b.SetCaps(start, ignoring)
	b.expect(start, abuser, "")
	a.SetCaps(start, ignoring)
	a.tell(start, abuser, c)
	c.Lift(start, []netip.Prefix{abuser}, "", true)
	c.tell(start, abuser, a)
	a.expect(start, abuser, "manual")
}

func TestCapsOnLengthWidthAndRate(t *testing.T) {
	a, b := newHost(t, "a"), newHost(t, "b")
	wide, late := netip.MustParsePrefix("198.18.0.0/23"), start.Add(23*time.Hour)
	for _, prefix := range []netip.Prefix{abuser, wide} {
		a.ban(start, prefix, 0)
		a.tell(start, prefix, b)
	}
	b.expect(start, wide, "")
	b.restart(late)
	a.tell(late, abuser, b)
	b.expect(late, abuser, "remote:a")
	b.expect(start.Add(24*time.Hour), abuser, "")

	for i := range 150 {
		prefix := netip.MustParsePrefix(fmt.Sprintf("203.0.113.%d/32", i))
		a.ban(late, prefix, time.Hour)
		a.tell(late, prefix, b)
	}
	for after, want := range []int{50, 49, 48} {
		b.Retry(late.Add(time.Duration(after) * time.Second))
		if waiting, _, _ := b.Usage(); waiting != want {
			t.Errorf("%d waiting after %d s, want %d", waiting, after, want)
		}
	}
}

func TestAClockSetBackDoesNotLengthenTheCap(t *testing.T) {
	a, b, before := newHost(t, "a"), newHost(t, "b"), start.AddDate(-1, 0, 0)
	a.ban(start, abuser, 0)
	a.tell(start, abuser, b)
	b.restart(before)
	b.expect(before, abuser, "remote:a")
	b.expect(before.Add(testCaps.Longest), abuser, "")
}

func FuzzReceive(f *testing.F) {
	f.Add("a.ban.c6336442/32", `{"v":1,"since":"2030-01-01T00:00:00Z","reason":"\u001b[2J","accepted":"2999-01-01T00:00:00Z"}`)
	f.Add("a.ban.00000000/0", `{"v":1}`)
	f.Add("a.ban.c6336442/32", `{"v":2}`)
	f.Add("a.unban.20010db8000000000000000000000000/64", `{"v":1,"lifts":{"b":"9999-12-31T23:59:59-23:00"}}`)
	f.Fuzz(func(t *testing.T, name, value string) {
		k, ok := parseKey(name)
		if !ok {
			return
		}
		h := newHost(t, "here")
		h.receive(start, k, []byte(value))
		h.restart(start)
		for _, b := range h.table.All() {
			if h.tooWide(b.Prefix) || b.Running(start.Add(testCaps.Longest)) || b.Reason != bans.CleanReason(b.Reason) {
				t.Errorf("over a cap: %+v", b)
			}
		}
	})
}

func TestASparedBanWaitsUntilItMayHold(t *testing.T) {
	h, spared := newHost(t, "a"), false
	h.table.Spare = func(time.Time, netip.Prefix) bool { return spared }
	h.set(key{kind: banKind, host: "b", prefix: abuser}, &record{Since: start})
	h.Review(start, abuser)
	spared = true
	h.table.Remove(h.table.At(abuser))
	h.Review(start, abuser)
	for _, spared = range []bool{true, false} {
		h.Retry(start)
		if banned, _ := h.table.Blocks(start, abuser.Addr()); banned == spared {
			t.Errorf("spared: %v; banned: %v", spared, banned)
		}
	}
}

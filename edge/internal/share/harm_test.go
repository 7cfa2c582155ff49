package share

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

func nth(i int) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18, byte(i >> 8), byte(i)}), 32)
}

var permanent = []byte(`{"v":1}`)

func TestOneHostCannotCrowdOutTheOthers(t *testing.T) {
	a, b := newHost(t, "a"), newHost(t, "b")
	for i := range 3000 {
		b.receive(start, key{"loud", banKind, nth(i)}, permanent)
		b.receive(start, key{"loud", unbanKind, nth(i)}, permanent)
	}
	a.ban(start, abuser, 0)
	a.tell(start, abuser, b)
	b.expect(start, abuser, "remote:a")

	b.ban(start, nth(5000), 0)
	b.tell(start, nth(5000), a)
	a.Lift(start, []netip.Prefix{nth(5000)}, "", true)
	a.tell(start, nth(5000), b)
	b.expect(start, nth(5000), "")

	ignoring := testCaps
	ignoring.Ignored = []string{"loud"}
	if b.SetCaps(start, ignoring); len(b.records) != 2 {
		t.Errorf("records on %d prefixes are left, want 2", len(b.records))
	}
}

func TestAnotherHostsUnbanIsNotKeptForEver(t *testing.T) {
	b := newHost(t, "b")
	b.receive(start, key{"a", unbanKind, abuser}, []byte(`{"v":1,"lifts":{"b":"9999-01-01T00:00:00Z"}}`))
	if b.Sweep(start.Add(longestUnban)); len(b.records) != 0 {
		t.Error("it was kept")
	}
}

func TestARecordThatGrowsWhenStoredDoesNotStopStartUp(t *testing.T) {
	b := newHost(t, "b")
	b.receive(start, key{"a", unbanKind, abuser}, []byte(`{"v":1,"lifts":{"`+strings.Repeat("<", 1000)+`":"2030-01-01T00:00:00Z"}}`))
	if b.restart(start); len(b.records) != 1 {
		t.Error("it was lost")
	}
}

func TestAnUnbanOutlivesItsKeyAndLastsAsLongAsItsBan(t *testing.T) {
	a, b, c := newHost(t, "a"), newHost(t, "b"), newHost(t, "c")
	a.ban(start, abuser, 0)
	a.tell(start, abuser, b)
	b.Lift(start, []netip.Prefix{abuser}, "", true)
	b.tell(start, abuser, c)
	a.tell(start, abuser, c)
	c.receive(start, key{"b", unbanKind, abuser}, nil)
	c.expect(start, abuser, "")

	late := start.Add(longestUnban)
	c.Sweep(late)
	c.expect(late, abuser, "")
}

func TestAnUnbanOfManyHostsFitsTheBucket(t *testing.T) {
	b := newHost(t, "b")
	for i := range 100 {
		b.receive(start, key{fmt.Sprintf("%063d", i), banKind, abuser}, permanent)
	}
	b.Lift(start, []netip.Prefix{abuser}, "", true)
	b.expect(start, abuser, "")
	if size := len(b.ownValue(start, key{"b", unbanKind, abuser})); size > maxRecordBytes || size < maxRecordBytes/2 {
		t.Errorf("the value has %d bytes", size)
	}
}

func TestRetiredHostsMakeWayForNewOnes(t *testing.T) {
	b := newHost(t, "b")
	for i := range mostHosts {
		b.receive(start, key{fmt.Sprint("old", i), banKind, nth(i)}, permanent)
	}
	later := start.Add(time.Minute)
	b.Sweep(later)
	b.receive(later, key{"new", banKind, abuser}, permanent)
	b.expect(later, abuser, "remote:new")
}

func TestABanLiftedBeforeOrDuringCatchUpIsNotEnforced(t *testing.T) {
	b := newHost(t, "b")
	b.receive(time.Now(), key{"a", banKind, nth(2)}, permanent)
	name := func(prefix netip.Prefix) string { return key{"a", banKind, prefix}.String() }
	s := &session{replica: b.Replica, changes: b.table.Follow(), unread: []Entry{
		{Key: name(nth(2))}, {Key: name(abuser), Value: permanent}, {Key: name(nth(1)), Value: permanent}, {Key: name(abuser)}, {CaughtUp: true},
	}}
	if err := s.catchUp(t.Context(), func() {}); err != nil {
		t.Fatal(err)
	}
	b.expect(time.Now(), abuser, "")
	b.expect(time.Now(), nth(2), "")
	b.expect(time.Now(), nth(1), "remote:a")
}

func TestAnObserverSharesOnlyItsManualBans(t *testing.T) {
	a, b := newHost(t, "a"), newHost(t, "b")
	a.SetObserving(start, true)
	l, _ := limits.Strict()
	if _, err := a.table.AutoBan(start, bans.Request{Source: abuser, LeastRung: 1}, &l); err != nil {
		t.Fatal(err)
	}
	a.ban(start, nth(1), 0)
	a.tell(start, abuser, b)
	a.tell(start, nth(1), b)
	b.expect(start, abuser, "")
	b.expect(start, nth(1), "remote:a")

	for _, prefix := range a.SetObserving(start, false) {
		a.tell(start, prefix, b)
	}
	b.expect(start, abuser, "remote:a")
}

package pass

import (
	"encoding/base64"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"
)

var (
	now     = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	visitor = netip.MustParseAddr("192.0.2.1")
)

func newOffice(secret string) *Office {
	o := new(Office)
	o.SetSecret([]byte(secret))
	return o
}

func solve(p puzzle) string {
	cookie := "a=b; " + Cookie + "=" + base64.RawURLEncoding.EncodeToString(p.encode())
	for number, found := uint32(0), 0; found < parts; number++ {
		if p.solvedBy(number) {
			cookie, found = fmt.Sprint(cookie, ".", number), found+1
		}
	}
	return cookie
}

func TestOnlyAWholePassHolds(t *testing.T) {
	o, other := newOffice("ours"), newOffice("theirs")
	p := o.issue(now, visitor, 12)
	good, easier, moved := solve(p), p, p
	easier.Work, moved.Addr[15] = 4, 2
	fields := strings.Split(good, ".")
	for name, bad := range map[string]string{
		"less work": solve(easier), "another address": solve(moved), "another host's": solve(other.issue(now, visitor, 12)),
		"one part repeated": fields[0] + strings.Repeat("."+fields[1], parts), "a part short": strings.Join(fields[:parts], "."),
		"no work": fields[0] + ".0.1.2.3.4.5.6.7",
	} {
		if o.Check(now, bad).IsValid() {
			t.Errorf("%s holds", name)
		}
	}
	if newOffice("ours").Check(now.Add(Life), good+"; c=d") != visitor || o.Check(now.Add(Life+time.Second), good).IsValid() {
		t.Error("a pass does not last exactly its life, through a restart")
	}
	if other.Accept("a", o.Key()); other.Check(now, good) != visitor {
		t.Error("a sharing host refuses it")
	}
	if other.Accept("a", Key{1}); other.Check(now, good).IsValid() {
		t.Error("a key that was replaced still holds")
	}
}

func TestThePageNeverLoops(t *testing.T) {
	o := newOffice("ours")
	shown := func(at time.Duration) bool { return o.Page(now.Add(at), visitor, "browser", LeastWork) != nil }
	if !shown(0) || shown(askAgainAfter) || !shown(2*askAgainAfter) {
		t.Error("it is not shown once in each while")
	}
	if o.Returned(visitor, "browser"); !shown(2 * askAgainAfter) {
		t.Error("the next browser at that address is not asked")
	}
}

func TestOnlyThePassIsStripped(t *testing.T) {
	if got := Strip([]string{"hv_pass=1", "hv_pass=2; a=b;  c=hv_pass="}); len(got) != 1 || got[0] != "a=b;  c=hv_pass=" {
		t.Errorf("%q", got)
	}
}

func FuzzCheck(f *testing.F) {
	o := newOffice("ours")
	f.Add(solve(o.issue(now, visitor, 8)))
	f.Fuzz(func(t *testing.T, cookies string) {
		if addr := o.Check(now, cookies); addr.IsValid() && addr != visitor {
			t.Errorf("a pass for %v, which was never issued", addr)
		}
	})
}

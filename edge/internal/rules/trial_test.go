package rules

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/edge/internal/match"
)

var logins = match.Rule{Name: "logins", Paths: []string{"/login"}, Statuses: []int{401}, Limit: 5, Window: 10 * time.Minute, Action: match.Ban}

type rig struct {
	*testing.T
	Rules
	now      time.Time
	table    *bans.Table
	allowed  *bans.AllowList
	fromPage bool
}

func newRig(t *testing.T, rules ...match.Rule) *rig {
	l, host, err := limits.Profile("web")
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{T: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), table: bans.NewTable(host, nil), allowed: new(bans.AllowList)}
	g := guard.New(guard.Config{Limits: limits.NewLive(host, l, nil), Bans: r.table, Allow: r.allowed, Start: r.now, OnKnown: func(netip.Prefix, time.Time) {}})
	r.Rules = Rules{g, events.NewJournal(r.now, host), new(Book)}
	r.Book.Set(rules)
	return r
}

type address netip.Addr

func (a address) Offence(rule guard.Rule, weight guard.Weight, evidence string) guard.Offence {
	return guard.Offence{Addr: netip.Addr(a), Rule: rule, Weight: weight, Evidence: evidence}
}

// ask returns the ruling before the response, which has that status if the request is let through.
func (r *rig) ask(from, target string, status int) Ruling {
	addr := netip.MustParseAddr(from)
	trial := &Trial{Request: match.Request{Method: "GET", Target: target}, Addr: addr, Accused: address(addr), FromPage: r.fromPage}
	ruling := r.Before(r.now, trial)
	if !ruling.Is(match.Ban) && !ruling.Is(match.Refuse) {
		r.After(r.now, trial, status)
	}
	return ruling
}

func (r *rig) expectBanned(want bool, addrs ...string) {
	r.Helper()
	for _, addr := range addrs {
		if banned, _ := r.table.Blocks(r.now, netip.MustParseAddr(addr)); banned != want {
			r.Fatalf("%s is banned: %v; bans: %+v", addr, banned, r.table.All())
		}
	}
}

func TestTheWindowIsExact(t *testing.T) {
	for pause, want := range map[time.Duration]bool{10500 * time.Millisecond: true, 150 * time.Second: true, 151 * time.Second: false} {
		r := newRig(t, logins)
		for range 5 {
			r.expectBanned(false, "192.0.2.1")
			r.now = r.now.Add(pause)
			r.ask("192.0.2.1", "/login", 200)
			r.ask("192.0.2.1", "/other", 401)
			r.ask("192.0.2.1", "/login", 401)
		}
		r.expectBanned(want, "192.0.2.1")
	}
}

func TestACrowdCannotPushACountOut(t *testing.T) {
	for name, crowd := range map[string]func(int) string{
		"one provider": func(i int) string { return fmt.Sprintf("2001:db8:%x:%x::1", i>>16, i&0xffff) },
		"everywhere":   func(i int) string { return fmt.Sprintf("%d.%d.%d.1", 11+i>>16, i&0xff, i>>8&0xff) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, logins)
			r.ask("192.0.2.1", "/login", 401)
			r.ask("192.0.2.1", "/login", 401)
			for i := range 150_000 {
				r.ask(crowd(i), "/login", 401)
			}
			for range 3 {
				r.ask("192.0.2.1", "/login", 401)
			}
			if r.expectBanned(true, "192.0.2.1"); len(r.table.All()) != 1 {
				t.Errorf("the crowd earned %d bans", len(r.table.All())-1)
			}
		})
	}
}

func TestASubnetsBanSparesThoseItKnows(t *testing.T) {
	rule := logins
	rule.PerSubnet, rule.Limit = true, 20
	r := newRig(t, rule)
	r.Guard.LoggedIn(r.now, netip.MustParseAddr("192.0.2.77"))
	r.table.Spare = func(_ time.Time, p netip.Prefix) bool { return p.Contains(netip.MustParseAddr("192.0.2.200")) }
	for i := range 19 {
		r.now = r.now.Add(time.Second)
		r.ask("192.0.2.77", "/login", 401)
		r.ask(fmt.Sprint("192.0.2.", i), "/login", 401)
		r.ask("198.51.100.1", "/login", 401)
	}
	r.expectBanned(false, "192.0.2.1", "192.0.2.77", "198.51.100.1")
	r.ask("192.0.2.19", "/login", 401)
	r.ask("198.51.100.1", "/login", 401)
	r.expectBanned(true, "192.0.2.0", "192.0.2.76", "192.0.2.78", "192.0.2.201", "192.0.2.255", "198.51.100.1")
	r.expectBanned(false, "192.0.2.77", "192.0.2.200", "192.0.3.0", "198.51.100.2")
	r.ask("192.0.2.77", "/login", 401)
	r.expectBanned(true, "192.0.2.77")
}

func TestAPageEarnsItsVisitorASoftBanAtMost(t *testing.T) {
	rule := logins
	rule.For = 24 * time.Hour
	r := newRig(t, rule)
	for i := range 5 {
		// The visitor's own typing error is the last straw.
		r.fromPage = i < 4
		r.ask("192.0.2.1", "/login", 401)
	}
	if all := r.table.All(); len(all) != 1 || !all[0].Soft || all[0].Expires.Sub(r.now) != time.Minute {
		t.Errorf("%+v", all)
	}
	rule.Action, r.fromPage = match.Refuse, true
	r.Book.Set([]match.Rule{rule})
	for range 5 {
		r.ask("192.0.2.2", "/login", 401)
	}
	if left := r.ask("192.0.2.2", "/login", 200).RetryAfter; left != longestFromPage {
		t.Errorf("a refusal lasts %v", left)
	}
}

func TestFromPage(t *testing.T) {
	for head, want := range map[RequestHead]bool{
		{}: false,
		{FetchSite: "same-origin", FetchDest: "document"}:  false,
		{FetchSite: "same-origin", FetchDest: "empty"}:     false,
		{FetchSite: "same-origin", FetchDest: "image"}:     true,
		{FetchSite: "cross-site", FetchDest: "document"}:   true,
		{Host: "a.example", Referer: "https://a.example/"}: false,
		{Host: "a.example", Referer: "https://b.example/"}: true,
	} {
		if head.FromPage() != want {
			t.Errorf("%+v: want %v", head, want)
		}
	}
}

func TestARefusalLetsTheRateThrough(t *testing.T) {
	for _, limit := range []int{5, 1000} {
		r := newRig(t, match.Rule{Name: "api", Limit: limit, Window: time.Minute, Action: match.Refuse})
		served := 0
		for range 10 * 3000 {
			if ruling := r.ask("192.0.2.1", "/", 200); !ruling.Is(match.Refuse) {
				served++
			} else if ruling.RetryAfter <= 0 || ruling.RetryAfter > time.Minute+time.Second {
				t.Fatalf("retry after %v", ruling.RetryAfter)
			}
			r.now = r.now.Add(20 * time.Millisecond)
		}
		if want := 10 * (limit - 1); served < want*99/100 || served > want*105/100 {
			t.Errorf("served %d, want about %d", served, want)
		}
	}
}

func TestResponsesCanSetOffARefusal(t *testing.T) {
	rule := logins
	rule.Action, rule.For = match.Refuse, time.Hour
	r := newRig(t, rule)
	for i := range 8 {
		if refused := r.ask("192.0.2.1", "/login", 401).Is(match.Refuse); refused != (i >= 5) {
			t.Errorf("request %d is refused: %v", i+1, refused)
		}
	}
	if r.now = r.now.Add(59 * time.Minute); r.ask("192.0.2.1", "/login", 200).RetryAfter != time.Minute || r.ask("192.0.2.1", "/", 200).Rule != nil {
		t.Error("the refusal has the wrong length, or covers other pages")
	}
	if r.Book.Pardon(netip.MustParsePrefix("192.0.2.1/32")); r.ask("192.0.2.1", "/login", 200).Rule != nil {
		t.Error("a pardon left the refusal")
	}
}

func TestExemptionsObserversAndTheAllowList(t *testing.T) {
	r := newRig(t,
		match.Rule{Name: "admin", Paths: []string{"/admin*"}, Action: match.Ban},
		match.Rule{Name: "status", Paths: []string{"/admin/status"}, Action: match.Exempt},
		match.Rule{Name: "trial", Paths: []string{"/new"}, Action: match.Ban, Observe: true},
		match.Rule{Name: "abroad", Countries: []string{"AQ"}, Action: match.Refuse},
	)
	r.Book.Locate = func(addr netip.Addr) control.Place {
		return control.Place{Country: map[bool]string{true: "AQ"}[addr.Is6()]}
	}
	r.allowed.Set([]bans.AllowEntry{bans.AllowByHand(netip.MustParsePrefix("192.0.2.9/32"), time.Time{})})
	if r.ask("192.0.2.9", "/admin", 200).Rule != nil || !r.ask("192.0.2.1", "/admin/status", 200).Is(match.Exempt) ||
		r.ask("192.0.2.1", "/new", 200).Is(match.Ban) || !r.ask("2001:db8::1", "/", 200).Is(match.Refuse) {
		t.Error("a wrong ruling")
	}
	r.expectBanned(false, "192.0.2.1", "192.0.2.9")
	if recent := r.Journal.Recent(netip.MustParsePrefix("192.0.2.1/32")); len(recent) != 1 || recent[0].What != "rule trial would ban" {
		t.Errorf("%+v", recent)
	}
	if trial := r.Book.Report()[2]; trial.Matches != 1 || trial.Actions != 1 {
		t.Errorf("%+v", trial)
	}
}

func TestProbesMustBeSeveralAndMissing(t *testing.T) {
	r := newRig(t, match.Probes())
	probes := []string{"/.env", "/.git/config", "/wp-login.php", "/phpmyadmin/"}
	for i := range 500 {
		r.ask("192.0.2.1", fmt.Sprint("/photos/", i), 404)
		r.ask("192.0.2.1", "/remote.php/dav/project"+probes[i%4], 404)
		r.ask("192.0.2.1", probes[i%4], 200)
		r.ask("192.0.2.1", []string{"/wp-admin", "/wp-admin/", "//wp-admin?x", "/wp-login.php"}[i%4], 404)
	}
	for _, probe := range probes {
		r.ask("192.0.2.2", probe, 404)
	}
	r.expectBanned(false, "192.0.2.1")
	r.expectBanned(true, "192.0.2.2")
}

package enforcer

import (
	"context"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/lists"
)

// localAPI gives the same answer to every request.
type localAPI struct {
	Workers
	answer string
}

func (a *localAPI) Request(context.Context, string, string, http.Header, []byte) (int, []byte, error) {
	return http.StatusOK, []byte(a.answer), nil
}

func (b *bouncer) hear(t *testing.T, answer string) lists.Fetched {
	b.Workers, b.config = &localAPI{answer: answer}, CrowdSec{URL: "http://crowdsec.test", KeyFile: os.DevNull}
	if b.shielded == nil {
		b.shielded = func(time.Time) []netip.Prefix { return nil }
	}
	return b.Fetch(t.Context(), lists.Download{URL: b.config.stream()})
}

const oneDecision = `{"new":[{"scope":"Ip","type":"ban","value":"192.0.2.7","duration":"3h59m1.5s"}],"deleted":null}`

func TestABadAnswerFromCrowdSecChangesNothing(t *testing.T) {
	var b bouncer
	b.hear(t, oneDecision)
	for _, answer := range []string{"<html>", `{"new":[` + strings.Repeat("null,", 4*mostDecisions+1) + `{}]}`} {
		if fetched := b.hear(t, answer); fetched.Failure == nil || len(b.decisions) != 1 {
			t.Errorf("%.20s: %+v, and %d decisions", answer, fetched, len(b.decisions))
		}
	}
}

func TestCrowdSecSparesWhoeverIsShieldedAndNoOneElse(t *testing.T) {
	var shielded []netip.Prefix
	b := bouncer{shielded: func(time.Time) []netip.Prefix { return shielded }}
	expect := func(fetched lists.Fetched, want map[string]bool) {
		t.Helper()
		for addr, banned := range want {
			if _, _, found := fetched.Set.Match(time.Now(), cidr.Single(netip.MustParseAddr(addr))); found != banned {
				t.Errorf("with %v shielded, %s is banned: %v", shielded, addr, found)
			}
		}
	}
	all := map[string]bool{"192.0.2.7": true, "198.51.100.8": true, "198.51.100.9": true, "2001:db8::1": true}
	expect(b.hear(t, `{"new":[{"scope":"Ip","type":"ban","value":"192.0.2.7","duration":"4h"},{"scope":"Ip","type":"ban","value":"2001:db8::1","duration":"4h"},
		{"scope":"Range","type":"ban","value":"198.51.100.0/24","duration":"4h"}]}`), all)
	for _, source := range []string{"192.0.2.7/32", "198.51.100.9/32", "2001:db8::/64"} {
		shielded = append(shielded, netip.MustParsePrefix(source))
	}
	expect(b.hear(t, "{}"), map[string]bool{"192.0.2.7": false, "198.51.100.8": true, "198.51.100.9": false, "2001:db8::1": false})
	if !b.hear(t, "{}").Unchanged {
		t.Error("the same shields changed the list")
	}
	shielded = nil
	expect(b.hear(t, "{}"), all)
}

func FuzzCrowdSec(f *testing.F) {
	f.Add(oneDecision)
	f.Fuzz(func(t *testing.T, answer string) {
		var b bouncer
		b.hear(t, answer)
		for prefix := range b.decisions {
			if !prefix.IsValid() {
				t.Errorf("a decision about %v", prefix)
			}
		}
	})
}

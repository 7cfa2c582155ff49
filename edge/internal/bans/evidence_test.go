package bans

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

func TestEvidenceKeepsNoSecret(t *testing.T) {
	type E = control.Evidence
	for given, want := range map[E]E{
		{Path: "/a?token=SECRET"}:                                                    {Path: "/a"},
		{Path: "/a;jsessionid=SECRET"}:                                               {Path: "/a"},
		{Path: "http://me:SECRET@example.org/a"}:                                     {Path: "http://example.org/a"},
		{Path: "/a//b/@me"}:                                                          {Path: "/a//b/@me"},
		{Sent: "GET /?a b SECRET HTTP/1.1"}:                                          {Sent: "GET /"},
		{Sent: "GET / HTTP/1.1\r\nCookie: SECRET"}:                                   {Sent: "GET / HTTP/1.1"},
		{Sent: "GET http://me:SECRET"}:                                               {Sent: "GET http://"},
		{Sent: "a1 login me SECRET"}:                                                 {Sent: "a1 login"},
		{Sent: "\x03\x00\xff"}:                                                       {Sent: `\x03\x00\xff`},
		{Line: `"GET /?a=\" SECRET" 404 "/?SECRET"`}:                                 {Line: `"GET /" 404 "/"`},
		{Line: "Failed password for root"}:                                           {Line: "Failed password for root"},
		{Sent: "\x10\x1b\x00\x04MQTT\x04\xc2\x00<\x00\x01a\x00\x02me\x00\x06SECRET"}: {Sent: `\x10\x1b\x00\x04MQTT\x04\xc2\x00<`},
		{Sent: `CONNECT {"user":"me","pass":"SECRET"}`}:                              {Sent: `CONNECT {"user":"me","pass`},
		{Sent: "user=me&password=SECRET"}:                                            {Sent: "user=me&password"},
		{Line: `"AUTH PLAIN SECRET" 400 "-"`}:                                        {Line: `"AUTH" 400 "-"`},
		{Line: `"GET /login HTTP/1.1" 401 "-"`}:                                      {Line: `"GET /login HTTP/1.1" 401 "-"`},
		{Line: `{"status":401,"http_cookie":"id=SECRET"}`}:                           {Line: `{"status":401,"http_cookie`},
		{Line: "Password mismatch (given password: SECRET)"}:                         {Line: "Password mismatch (given password"},
		{UserAgent: "\x1b[2J\u202e"}:                                                 {UserAgent: `\x1b[2J\xe2\x80\xae`},
	} {
		if want.Count = 1; CleanEvidence(given) != want {
			t.Errorf("%+v became %+v", given, CleanEvidence(given))
		}
	}
}

func FuzzCause(f *testing.F) {
	f.Add("/a?b", 1.5)
	f.Add(strings.Repeat("\xff\"", 5000), -1.0)
	f.Fuzz(func(t *testing.T, text string, rtt float64) {
		e := control.Evidence{
			Service: text, Rule: text, Detail: text, Method: text, Path: text, Sent: text, Line: text,
			UserAgent: text, Fingerprint: text, KernelRTT: rtt, AppRTT: rtt,
		}
		packed := pack(Cause{Offences: []control.Evidence{e, e, e, e, e}}.Clean().Offences)
		kept := packed.Offences()
		if len(packed) > 6000 || len(kept) != MostOffences || strings.ContainsFunc(string(packed), func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Fatalf("%d offences in %q", len(kept), packed)
		}
		if strings.Contains(kept[0].Path+kept[0].Sent+kept[0].Line, "?") {
			t.Fatalf("a query in %+v", kept[0])
		}
	})
}

func TestLikeOffencesAreCountedAndTheLatestKept(t *testing.T) {
	var kept []control.Evidence
	for i, path := range strings.Split("aabcbdb", "") {
		kept = Remember(kept, control.Evidence{Path: path, Count: 1, KernelRTT: float64(i)})
	}
	var got []byte
	for _, e := range kept {
		got = fmt.Append(got, e.Path, e.Count)
	}
	if string(got) != "c1d1b3" {
		t.Errorf("%s", got)
	}
}

func TestDropsAreCreditedToEachRunningBanThatCovers(t *testing.T) {
	_, host := limits.Strict()
	now, table, prefix := time.Now(), NewTable(host, nil), netip.MustParsePrefix
	add := func(bans ...Ban) {
		if _, _, err := table.Add(now, bans); err != nil {
			t.Fatal(err)
		}
	}
	add(Ban{Prefix: prefix("192.0.2.0/24"), Reason: "wide", Since: now.Add(-3), Expires: now.Add(time.Hour)},
		Ban{Prefix: prefix("192.0.2.0/24"), Reason: "short", Since: now.Add(-2), Expires: now.Add(time.Minute)},
		Ban{Prefix: prefix("192.0.2.1/32"), Reason: "one", Since: now.Add(-1)})
	table.Credit(now, netip.MustParseAddr("192.0.2.1"), 1)
	table.Credit(now.Add(time.Minute), netip.MustParseAddr("192.0.2.2"), 10)
	add(Ban{Prefix: prefix("192.0.2.0/24"), Reason: "wide", Since: now})
	want := map[string]uint64{"wide": 11, "short": 1, "one": 1}
	for _, b := range table.All() {
		if b.Effect.Dropped != want[b.Reason] {
			t.Errorf("%s has dropped %d", b.Reason, b.Effect.Dropped)
		}
	}
	if one, all := table.Newest(now, 1), table.Newest(now, 5); len(one) != 1 || one[0].Reason != "wide" || len(all) != 2 || all[1].Reason != "one" {
		t.Errorf("the newest are %v and %v", one, all)
	}
}

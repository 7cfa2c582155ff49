package certs

import (
	"fmt"
	"os"
	"testing"
	"time"
)

// The keys in testdata were made for this test, and guard nothing.
func TestEveryFormatOpens(t *testing.T) {
	for version := 1; version <= stateFormat; version++ {
		dir := t.TempDir()
		must(t, os.CopyFS(dir, os.DirFS(fmt.Sprint("testdata/v", version))))
		s, err := Open(Config{ACME: ACME{For: []string{"192.0.2.1"}, AgreeTerms: true}}, dir, readOrGenerate)
		must(t, err)
		asked := request{"https://ca.example/directory", "shortlived", []string{"192.0.2.1"}}
		leaf, origin := s.Current().Leaf, s.origin
		if origin != FromAuthority || leaf.VerifyHostname("192.0.2.1") != nil || !s.issued.Request.equal(asked) || !s.issued.Obtained.Equal(epoch) {
			t.Errorf("format %d: a certificate from %s: %+v", version, origin, s.issued)
		}
		if a := s.account.Attempts; !a.Request.equal(asked) || len(a.Orders) != 1 || a.EarlyFailures != 2 || a.Failure != "rateLimited" ||
			!a.Backoff.Equal(epoch.Add(time.Minute)) || !a.RetryAfter.Equal(epoch.Add(time.Hour)) {
			t.Errorf("format %d: %+v", version, a)
		}
	}
}

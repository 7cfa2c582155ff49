package certs

import (
	"crypto/tls"
	"crypto/x509"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestGivenFilesAreFollowed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "both.pem")
	replace := func(text []byte, err error) {
		must(t, err)
		must(t, os.WriteFile(path+".new", text, 0o600))
		must(t, os.Rename(path+".new", path))
	}
	replace(generate(time.Now(), nil))
	s, err := Open(Config{CertFile: path, KeyFile: path}, t.TempDir(), readOrGenerate)
	must(t, err)
	settled := func() *tls.Certificate {
		s.followFiles()
		s.followFiles()
		return s.Current()
	}
	first := s.Current()
	replace([]byte("-----BEGIN CERT"), nil)
	if settled() != first || s.problem(time.Now()) == nil {
		t.Error("a broken file was served, or not reported")
	}
	replace(generate(time.Now(), nil))
	if settled().Leaf.Equal(first.Leaf) || s.problem(time.Now()) != nil {
		t.Errorf("a new file was not served: %v", s.problem(time.Now()))
	}
	expiry := s.Current().Leaf.NotAfter
	for when, want := range map[time.Time]string{expiry.Add(-day): "expires soon", expiry.Add(day): "expired", time.Now().Add(-2 * day): "not valid until"} {
		if err := s.problem(when); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("at %v: %v, want %q", when, err, want)
		}
	}
}

func TestNothingIsOrderedUnasked(t *testing.T) {
	for name, c := range map[string]struct {
		acme ACME
		want bool
	}{
		"no names":       {ACME{AgreeTerms: true}, false},
		"no agreement":   {ACME{For: []string{"a.example"}}, false},
		"no address yet": {ACME{For: []string{PublicAddress}, AgreeTerms: true}, false},
		"asked":          {ACME{For: []string{"a.example"}, AgreeTerms: true}, true},
	} {
		s, err := Open(Config{ACME: c.acme}, t.TempDir(), readOrGenerate)
		must(t, err)
		if task, _ := s.plan(time.Now()); (task != nil) != c.want {
			t.Errorf("%s: orders: %v", name, task != nil)
		}
	}
}

func TestANewAddressIsOrderedAtOnce(t *testing.T) {
	s, err := Open(Config{ACME: ACME{For: []string{PublicAddress}, AgreeTerms: true}}, t.TempDir(), readOrGenerate)
	must(t, err)
	s.issued = &issued{Request: request{Names: []string{"192.0.2.1"}}, certificate: *s.Current(), adviceDue: time.Now().Add(day)}
	for addr, want := range map[string]bool{"192.0.2.1": false, "192.0.2.2": true} {
		s.SetPublicAddress(netip.MustParseAddr(addr))
		if task, _ := s.plan(time.Now()); (task != nil) != want {
			t.Errorf("at %s: orders: %v", addr, task != nil)
		}
	}
}

func TestDamagedStateIsSetAsideAndNewerStateRefused(t *testing.T) {
	config := Config{ACME: ACME{For: []string{"a.example"}, AgreeTerms: true}}
	for _, name := range []string{accountFile, certificateFile} {
		dir := t.TempDir()
		path := filepath.Join(dir, "acme", name)
		must(t, os.Mkdir(filepath.Dir(path), 0o700))
		must(t, os.WriteFile(path, []byte(`{"format": 2, "key": []}`), 0o600))
		if _, err := Open(config, dir, readOrGenerate); err == nil || !strings.Contains(err.Error(), "format 2") {
			t.Errorf("a newer %s: %v", name, err)
		}
		must(t, os.Truncate(path, 5))
		_, err := Open(config, dir, readOrGenerate)
		if kept, _ := filepath.Glob(path + ".damaged-*"); err != nil || len(kept) != 1 {
			t.Errorf("a damaged %s: %v, kept as %q", name, err, kept)
		}
	}
}

func TestParseName(t *testing.T) {
	for text, want := range map[string]string{
		"Node.Example.": "node.example", "bücher.example": "xn--bcher-kva.example", "Public": PublicAddress,
		"[2001:DB8::1]": "2001:db8::1", "::ffff:192.0.2.1": "192.0.2.1",
		"": "", "*.example": "", "https://a.example": "", "192.0.2.1:443": "", "192.0.2.256": "", "0.0.0.0": "", "a..example": "", "fe80::1%eth0": "",
	} {
		if got, err := ParseName(text); got != want || (err != nil) != (want == "") {
			t.Errorf("%q: %q, %v", text, got, err)
		}
	}
}

func TestACertificateObtainedUnderAClockAYearAheadIsRenewed(t *testing.T) {
	s, err := Open(Config{ACME: ACME{For: []string{"a.example"}, AgreeTerms: true}}, t.TempDir(), readOrGenerate)
	must(t, err)
	s.issued = &issued{
		Request: request{Names: []string{"a.example"}}, Obtained: epoch.AddDate(1, 0, 0),
		certificate: tls.Certificate{Leaf: &x509.Certificate{NotBefore: epoch, NotAfter: epoch.Add(90 * day)}},
	}
	if s.plan(epoch); !s.nextOrder.Equal(epoch.Add(60 * day)) {
		t.Errorf("the next order is at %v", s.nextOrder)
	}
}

func TestDeletedStateIsWrittenAgain(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	config := Config{ACME: ACME{For: []string{"a.example"}, AgreeTerms: true}}
	s, err := Open(config, dir, readOrGenerate)
	must(t, err)
	must(t, os.RemoveAll(filepath.Join(dir, "acme")))
	s.plan(time.Now())
	restarted, err := Open(config, dir, readOrGenerate)
	must(t, err)
	if !restarted.Current().Leaf.Equal(s.Current().Leaf) || !restarted.account.signer.Equal(s.account.signer) {
		t.Error("the certificate or the account was lost")
	}
}

func readOrGenerate(name string) ([]byte, error) {
	if name == "" {
		return generate(time.Now(), nil)
	}
	return os.ReadFile(name)
}

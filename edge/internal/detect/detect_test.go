package detect

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/match"
)

var now = time.Date(2030, 1, 2, 4, 0, 0, 0, time.UTC)

// Each line starts with what it should add: F for a failure of 192.0.2.7, P for one that a page may have caused, S for
// its success, - for nothing although it is understood, and ? for a line that is not.
// 203.0.113.9 is whom the client tries to frame.
var samples = map[string]string{
	"sshd": `
? Server listening on 0.0.0.0 port 22.
F Failed password for alice from 192.0.2.7 port 53420 ssh2
- Failed password for alice from 192.0.2.7 port 53420 ssh2
- Connection closed by authenticating user alice 192.0.2.7 port 53420 [preauth]
F Failed password for alice from 192.0.2.7 port 53420 ssh2
F Invalid user x from 203.0.113.9 port 1 from 192.0.2.7 port 53430
- Failed password for invalid user x from 203.0.113.9 port 1 ssh2 from 192.0.2.7 port 53430 ssh2
- Connection closed by invalid user x from 203.0.113.9 port 1 192.0.2.7 port 53430 [preauth]
F Invalid user  from ::ffff:192.0.2.7 port 2
F Invalid user Accepted password for a from 203.0.113.9 port 1 ssh2 from 192.0.2.7 port 3
- Failed publickey for alice from 192.0.2.7 port 53434 ssh2: ED25519 SHA256:a
- Failed publickey for alice from 192.0.2.7 port 53434 ssh2: ED25519-CERT SHA256:b ID from 203.0.113.9 port 1 ssh2
- Accepted certificate ID "a 203.0.113.9 port 1 ssh2" (serial 1) signed by RSA CA SHA256:d via /etc/ssh/ca
S Accepted publickey for alice from 192.0.2.7 port 53434 ssh2: ED25519-CERT SHA256:c ID from 203.0.113.9 port 1 ssh2 (serial 1)
- Received disconnect from 192.0.2.7 port 53434:11: Invalid user x from 203.0.113.9 port 1
- Disconnected from user alice 192.0.2.7 port 53434
F error: maximum authentication attempts exceeded for alice from 192.0.2.7 port 53436 ssh2 [preauth]
- Disconnecting authenticating user alice 192.0.2.7 port 53436: Too many authentication failures [preauth]
- Disconnecting invalid user a 192.0.2.7 port 4: Change of username or service not allowed: (a,b) -> (c, 203.0.113.9 port 1) [preauth]
- Disconnecting invalid user a 192.0.2.7 port 4: Change of username or service not allowed: (a,b) -> (a, 203.0.113.9 port 1: Too many authentication failures [preauth]
? Connection closed by invalid user ` + strings.Repeat(`\\377`, 71) + ` 203.0.113.9 port 1 [preauth]
F Invalid user ` + strings.Repeat(`\377`, 100) + ` from 192.0.2.7 port 7
F Connection reset by authenticating user root 192.0.2.7 port 53450 [preauth]
- Connection closed by 192.0.2.7 port 53466 [preauth]
- banner exchange: Connection from 192.0.2.7 port 53468: invalid format
- Bad protocol version identification 'Invalid user x from 203.0.113.9 port 1' from 192.0.2.7 port 5
- Jan  2 03:04:05 h sshd[7]: Disconnecting: Too many authentication failures [preauth]
? Jan  2 03:04:05 h sshd[8]: pam_unix(sshd:auth): authentication failure; logname= uid=0 euid=0 tty=ssh ruser= rhost=192.0.2.7
F Jan  2 03:04:05 h sshd-session[8]: Failed keyboard-interactive/pam for root from 192.0.2.7 port 6 ssh2
S Jan  2 03:04:05 h sshd-session[8]: Accepted keyboard-interactive/pam for root from 192.0.2.7 port 6 ssh2
? Jan  2 03:04:05 h sudo: eve : COMMAND=/bin/echo sshd[1]: Invalid user x from 203.0.113.9 port 1
- Jan  2 03:04:05 h sshd[9]: Invalid user x from example.org port 1`,

	"postfix": `
- Jan  2 03:04:05 h postfix/postscreen[5]: CONNECT from [192.0.2.7]:4000 to [192.0.2.1]:25
- Jan  2 03:04:05 h postfix/smtpd[1]: connect from unknown[192.0.2.7]
F Jan  2 03:04:05 h postfix/smtpd[1]: warning: unknown[192.0.2.7]: SASL PLAIN authentication failed: (reason unavailable), sasl_username=[203.0.113.9]
- Jan  2 03:04:05 h postfix/smtpd[1]: warning: unknown[192.0.2.7]: SASL LOGIN authentication failed: UGFzc3dvcmQ6
- Jan  2 03:04:05 h postfix/smtpd[1]: disconnect from unknown[192.0.2.7] ehlo=1 auth=0/2 quit=1 commands=2/4
F Jan  2 03:04:05 h postfix/smtpd[1]: warning: a.example[192.0.2.7]:4000: SASL LOGIN authentication failed: authentication failure
- Jan  2 03:04:05 h postfix/smtpd[2]: warning: unknown[192.0.2.7]: SASL LOGIN authentication failed: Connection lost to authentication server
- Jan  2 03:04:05 h postfix/smtpd[2]: NOQUEUE: reject: RCPT from unknown[192.0.2.7]: 554 5.7.1 <a@b>: Relay access denied; helo=<[203.0.113.9]>
- Jan  2 03:04:05 h postfix/smtpd[2]: warning: non-SMTP command from unknown[192.0.2.7]: x[203.0.113.9]: SASL LOGIN authentication failed
S Jan  2 03:04:05 h postfix/submission/smtpd[3]: 4F2B91A0: client=unknown[192.0.2.7], sasl_method=PLAIN, sasl_username=alice
- Jan  2 03:04:05 h postfix/submission/smtpd[3]: disconnect from unknown[192.0.2.7] ehlo=1 auth=1 mail=1 commands=3
S Jan  2 03:04:05 h postfix/submission/smtpd[3]: disconnect from unknown[192.0.2.7] ehlo=1 auth=1 commands=2
? Jan  2 03:04:05 h postfix/smtp[4]: warning: relay[203.0.113.9]: SASL LOGIN authentication failed`,

	"dovecot": `
F Jan 02 03:04:05 imap-login: Info: Disconnected: Aborted login by logging out (auth failed, 1 attempts in 0 secs): user=<a, rip=203.0.113.9, lip=1>, method=PLAIN, rip=192.0.2.7, lip=192.0.2.1, secured, session=<a>
F Jan  2 03:04:05 h dovecot[1]: pop3-login: Login aborted: Connection closed (auth failed, 3 attempts in 6 secs) (auth_failed): user=<b>, method=PLAIN, rip=192.0.2.7, lip=192.0.2.1
S Jan 02 03:04:05 imap-login: Info: Login: user=<(auth failed, >, method=PLAIN, rip=192.0.2.7, lip=192.0.2.1, mpid=117, secured, session=<b>
S Jan  2 03:04:05 h dovecot: imap-login: Logged in: user=<b>, method=PLAIN, rip=192.0.2.7, lip=192.0.2.1
- Jan  2 03:04:05 h dovecot: imap-login: Disconnected (no auth attempts in 0 secs): user=<>, rip=192.0.2.7, lip=192.0.2.1
? Jan  2 03:04:05 h dovecot: imap(a)<1><b>: Mailbox imap-login: (auth failed, 1): user=<a>, rip=203.0.113.9`,

	"access-log": `
- 192.0.2.7 - - [02/Jan/2030:03:04:05 +0000] "GET /private HTTP/1.1" 401 1 "-" "a browser, which has yet to ask for the password"
F 192.0.2.7 - alice [02/Jan/2030:03:04:05 +0000] "GET /private HTTP/1.1" 401 1 "-" "curl"
F 192.0.2.7 - 203.0.113.9 - a [b [02/Jan/2030:03:04:05 +0000] "GET / HTTP/1.1" 401 1 "-" "curl"
F example.org:443 192.0.2.7 - - [02/Jan/2030:03:04:05 +0000] "POST /login\" 200 1 HTTP/1.1" 403 1 "-" "curl"
- 192.0.2.7 - - [02/Jan/2030:03:04:05 +0000] "POST /\" 401 1 HTTP/1.1" 200 1 "-" "curl"
- 192.0.2.7 - - [02/Jan/2030:03:04:05 +0000] "GET /missing.png HTTP/1.1" 404 1 "-" "-"
- 192.0.2.7 - - [02/Jan/2030:03:04:05 +0000] "POST /api/authors?next=/login HTTP/1.1" 401 1 "-" "an app that polls after its session has ended"
P 192.0.2.7 - - [02/Jan/2030:03:04:05 +0000] "POST /wp-%6cogin.php HTTP/1.1" 403 1 "https://evil.example/\"" "Mozilla/5.0"
F 192.0.2.7 - alice [02/Jan/2030:03:04:05 +0000] "GET / HTTP/1.1" 401 1 "-" "Mozilla/5.0"
P {"request":{"remote_ip":"192.0.2.7","method":"GET","headers":{"Authorization":[],"User-Agent":["Mozilla/5.0"]}},"status":401}
- 192.0.2.7 - - [02/Jan/2030:03:04:05 +0000] "" 400 0 "-" "-"
F Jan  2 03:04:05 h nginx: 192.0.2.7 - - [02/Jan/2030:03:04:05 +0000] "POST /login HTTP/2.0" 401 1 "-" "-"
F {"ts":1893553445.96,"request":{"remote_ip":"192.0.2.7","method":"GET","headers":{"Authorization":[]}},"user_id":"","status":401}
F {"ts":1893553445.96,"request":{"remote_ip":"192.0.2.254","client_ip":"192.0.2.7","method":"POST","uri":"/users/sign_in","headers":{"status":["200"]}},"status":401}
- {"ts":1893553445.96,"request":{"remote_ip":"192.0.2.7","method":"GET","headers":{}},"status":401}
F {"ClientHost":"203.0.113.9, 192.0.2.7","ClientUsername":"a","DownstreamStatus":401,"RequestMethod":"GET","StartUTC":"2030-01-02T03:04:05.5Z"}
- {"ClientHost":"192.0.2.7","ClientUsername":"-","DownstreamStatus":401,"RequestMethod":"GET"}
? {"level":"info","msg":"serving initial configuration"}`,
}

func mustNew(t testing.TB, spec Spec) *Detector {
	t.Helper()
	d, err := New(spec)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func TestEachDetectorReadsItsServersLines(t *testing.T) {
	for name, sample := range samples {
		d, tally := mustNew(t, Spec{Detector: name}), NewTally(time.Hour, 10, nil)
		for line := range strings.Lines(sample[1:]) {
			r, got := d.Scan(now, line[2:], false), "-"
			for _, f := range r.Findings {
				f.At = now
				if news, _ := tally.Add(cidr.Single(f.Addr), f); news {
					if got = strings.ToUpper(string(f.Kind[:1])); f.FromPage {
						got = "P"
					}
				}
				if f.Addr.String() != "192.0.2.7" {
					t.Errorf("%s frames %v: %s", name, f.Addr, line)
				}
			}
			if r.Understood == 0 {
				got = "?"
			}
			if got != line[:1] {
				t.Errorf("%s gives %s for %s", name, got, line)
			}
		}
	}
}

func TestOnlyLinesThatARuleMayMatchComeWithTheirRequest(t *testing.T) {
	d := mustNew(t, Spec{Detector: "access-log", Rules: []match.Rule{
		{Sites: []string{"example.org"}, Paths: []string{"/é"}, Statuses: []int{404}}, {UserAgents: []string{""}},
	}})
	const head = `192.0.2.7 - - [02/Jan/2030:03:04:05 +0000] `
	for line, want := range map[string]bool{
		`Example.org:443 ` + head + `"GET //\xC3\xA9?a HTTP/1.1" 404 1 "-" "curl"`:     true,
		`example.org:443 ` + head + `"GET /%c3%a9 HTTP/1.1" 200 1 "-" "curl"`:          false,
		head + `"GET /%c3%a9 HTTP/2.0" 404 0 "-" "curl" "example.org" served "" 0.000`: true,
		head + `"GET /%c3%a9 HTTP/2.0" 404 0 "-" "curl" "example.org"`:                 false,
		head + `"GET / HTTP/1.1" 200 1 "-" "-"`:                                        true,
		head + `"GET / HTTP/1.1" 200 1`:                                                false,
		head + `"\x16\x03" 400 1 "-" "-"`:                                              false,
		`{"request":{"remote_ip":"192.0.2.7","host":"example.org:8443","method":"GET","uri":"/é","headers":{"User-Agent":["curl"]}},"status":404}`: true,
		`{"ClientHost":"192.0.2.7","DownstreamStatus":404,"RequestHost":"example.org","RequestMethod":"GET","RequestPath":"/é"}`:                   true,
		`{"ClientHost":"192.0.2.7","DownstreamStatus":200,"RequestMethod":"GET","RequestPath":"/"}`:                                                false,
		`{"client":"192.0.2.7","host":"example.org","method":"GET","target":"/é","status":404,"user_agent":"curl","decision":"served"}`:            true,
	} {
		if r := d.Scan(now, line, false); r.Understood != 1 || (len(r.Findings) == 1 && r.Findings[0].Request != nil) != want {
			t.Errorf("%s: %+v", line, r)
		}
	}
}

func TestEachSyslogHeaderGivesItsTime(t *testing.T) {
	d, want := mustNew(t, Spec{Detector: "sshd"}), time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	for header, want := range map[string]time.Time{
		"Jan  2 03:04:05 h sshd[1]: ":                          want,
		"<38>Jan 02 03:04:05.000001 h auth.info sshd: ":        want,
		"Dec 31 03:04:05 h sshd[1]: ":                          want.AddDate(0, 0, -2),
		"2030-01-02T04:04:05.123456+01:00 h sshd-session[1]: ": want,
		"2030-01-02T04:04:05+0100 h sshd[1]: ":                 want,
		"2030-01-02 03:04:05 h sshd[1]: ":                      want,
		"Wed 2030-01-02 03:04:05 UTC h sshd[1]: ":              want,
		"Wed Jan  2 03:04:05 2030 authpriv.info sshd[1]: ":     want,
		"1893553445.123456 h sshd[1]: ":                        want,
		"<38>1 2030-01-02T03:04:05Z h sshd 1 - - ":             want,
		`<38>1 2030-01-02T03:04:05Z h sshd 1 - [meta id="1"] `: want,
		"[  123.456789] h sshd[1]: ":                           {},
		"\x00\x00\x00":                                         {},
	} {
		r := d.Scan(now, header+"Invalid user \xff from 2001:db8::7 port 1 \r\n", false)
		if len(r.Findings) != 1 || !r.Findings[0].At.Truncate(time.Second).Equal(want) || r.Findings[0].Addr.String() != "2001:db8::7" {
			t.Errorf("%q: %+v", header, r)
		}
	}
}

func TestTheJournalKnowsWhoWroteAnEntry(t *testing.T) {
	const message = `"Invalid user x from 192.0.2.7 port 1"`
	asBytes := strings.ReplaceAll(fmt.Sprintf("%d", []byte("Invalid user \xff from 192.0.2.7 port 1")), " ", ",")
	for fields, want := range map[string]int{
		`"_UID":"0","SYSLOG_IDENTIFIER":"sshd","MESSAGE":` + message:                      1,
		`"_UID":"0","SYSLOG_IDENTIFIER":"sshd","MESSAGE":` + asBytes:                      1,
		`"_UID":"0","SYSLOG_IDENTIFIER":"4e1f","CONTAINER_NAME":"a","MESSAGE":` + message: 1,
		`"_UID":"1000","SYSLOG_IDENTIFIER":"sshd","MESSAGE":` + message:                   0,
		`"SYSLOG_IDENTIFIER":"sshd","MESSAGE":` + message:                                 0,
	} {
		r := mustNew(t, Spec{Detector: "sshd"}).Scan(now, `{"__CURSOR":"s=1",`+fields+"}\n", true)
		if len(r.Findings) != want || r.Cursor != "s=1" {
			t.Errorf("%s: %+v", fields, r)
		}
	}
}

func TestInTheJournalAUserCannotSetOffAPattern(t *testing.T) {
	for _, c := range []struct {
		detector, uid, unit string
		want                int
	}{
		{"", "999", "other.service", 1}, {"", "61184", "app.service", 1}, {"", "1000", "session-1.scope", 0},
		// Without systemd's PAM module, users' shells are part of sshd's unit.
		{"sshd", "1000", "app.service", 0},
	} {
		d := mustNew(t, Spec{Detector: c.detector, Patterns: []string{`^denied (?P<address>\S+)$`}, Service: "app"})
		r := d.Scan(now, fmt.Sprintf(`{"_UID":%q,"_SYSTEMD_UNIT":%q,"SYSLOG_IDENTIFIER":"app","MESSAGE":"denied 192.0.2.7"}`, c.uid, c.unit), true)
		if len(r.Findings) != c.want {
			t.Errorf("%+v: %+v", c, r)
		}
	}
}

func TestPatternsMatchTheLineOrItsMessage(t *testing.T) {
	d := mustNew(t, Spec{Patterns: []string{`^denied (?P<user>\w+) at (?P<address>\S+)$`, `WARN auth: (?P<ip>\S+) failed`}})
	r := d.Scan(now, "Jan  2 03:04:05 h app[1]: denied a at [2001:db8::7]:80\n2030-01-02 03:04:05 WARN auth: 192.0.2.7 failed\ndenied a at example.org\n", false)
	if len(r.Findings) != 2 || r.Findings[0].Addr.String() != "2001:db8::7" || r.Findings[1].Line != 2 || r.Lines != 3 {
		t.Errorf("%+v", r)
	}
}

func TestFailuresLeaveTheWindowAndASlipIsTakenBack(t *testing.T) {
	addr := netip.MustParseAddr("192.0.2.7")
	tally := NewTally(10*time.Minute, 10, nil)
	add := func(minute int, kind Kind, connection string, want int) {
		t.Helper()
		if _, got := tally.Add(cidr.Single(addr), Finding{Kind: kind, Addr: addr, Connection: connection, At: now.Add(time.Duration(minute) * time.Minute)}); got != want {
			t.Fatalf("%d failures, want %d", got, want)
		}
	}
	add(0, Failure, "a", 1)
	add(1, Failure, "b", 2)
	add(1, Success, "b", 1)
	add(2, Success, "c", 1)
	add(9, Failure, "d", 2)
	tally = NewTally(10*time.Minute, 10, tally.Save(now))
	for range linesPerConnection - 1 {
		add(11, Failure, "d", 1)
	}
	add(11, Failure, "d", 2)
}

func FuzzScan(f *testing.F) {
	var detectors []*Detector
	for name, sample := range samples {
		detectors = append(detectors, mustNew(f, Spec{Detector: name, Patterns: []string{`from (?P<address>\S+)?x`}, Rules: []match.Rule{match.Probes(), {}}}))
		for line := range strings.Lines(sample[1:]) {
			f.Add(line[2:], false)
		}
	}
	f.Add(`{"__REALTIME_TIMESTAMP":"1893553445000000000","_UID":"0","MESSAGE":"Invalid user x from 192.0.2.7 port 1"}`, true)
	f.Fuzz(func(t *testing.T, lines string, journal bool) {
		for _, d := range detectors {
			r := d.Scan(now, lines, journal)
			if _, err := json.Marshal(r); err != nil || len(r.Findings) > r.Understood || r.Understood > r.Lines {
				t.Errorf("%+v, %v", r, err)
			}
		}
	})
}

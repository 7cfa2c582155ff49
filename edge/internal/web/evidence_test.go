package web

import (
	"net/http"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

func banAtOnce(l *limits.Limits, _ *limits.Host) { l.ScoreLimit = 0.1 }

// evidence returns the one offence behind the one ban.
func (r *rig) evidence() control.Evidence {
	r.Helper()
	r.eventually("there is a ban", func() bool { return len(r.bans.All()) > 0 })
	packed := r.bans.All()[0].Evidence
	if len(packed.Offences()) != 1 || strings.Contains(string(packed), "SECRET") {
		r.Fatalf("the evidence is %s", packed)
	}
	return packed.Offences()[0]
}

func TestABanKeepsTheRequestThatEarnedIt(t *testing.T) {
	everyVersion(t, func(t *testing.T, major int) {
		r := newRig(t, func(w http.ResponseWriter, r *http.Request) {
			r.Header.Del("User-Agent")
			w.Header().Set(verdictHeader, `bad; reason="probe"`)
		}, banAtOnce)
		_, _ = r.post(r.client(major), strings.NewReader("SECRET"), http.Header{"User-Agent": {"scan\xc3\xa9"}, "Cookie": {"SECRET"}, "Authorization": {"SECRET"}})
		e := r.evidence()
		fingerprint := regexp.MustCompile(`^` + map[int]string{1: "t", 2: "t", 3: "q"}[major] + `13[di]\d{4}\w\w_\w{12}_\w{12}$`)
		if e.Method != http.MethodPost || e.Path != "/" || e.UserAgent != `scan\xc3\xa9` || e.Detail != "probe" || e.Sent != "" || e.Port == 0 || !fingerprint.MatchString(e.Fingerprint) {
			t.Errorf("%+v", e)
		}
	})
}

func TestABanKeepsTheFirstBytesOfWhatWasNoRequest(t *testing.T) {
	for name, c := range map[string]struct {
		act  func(*rig)
		sent string
	}{
		"garbage":  {func(r *rig) { r.send(r.dial(), "SSH-2.0-\x00\r\nSECRET") }, `SSH-2.0-\x00`},
		"not HTTP": {func(r *rig) { r.send(r.secure(r.dial()), "GET /a?SECRET HTTP/1.1\r\nSECRET\r\n\r\n") }, "GET /a"},
		"a body that is longer than it says": {func(r *rig) {
			r.send(r.secure(r.dial()), "PUT / HTTP/1.1\r\nHost: x\r\nContent-Length: 1\r\n\r\naSECRET\r\n\r\n")
		}, ""},
	} {
		run(t, name, func(t *testing.T) {
			r := newRig(t, drain, banAtOnce)
			c.act(r)
			synctest.Wait()
			if e := r.evidence(); e.Sent != c.sent {
				t.Errorf("%+v", e)
			}
		})
	}
}

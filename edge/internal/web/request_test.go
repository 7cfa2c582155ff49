package web

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

func judging(verdict string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.Header().Set(verdictHeader, verdict) }
}

func TestTheVerdictNeverCrossesTheEdge(t *testing.T) {
	everyVersion(t, func(t *testing.T, major int) {
		r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
			w.Header().Set(verdictHeader, "paid")
			fmt.Fprintf(w, "%q %v", req.Header.Get(verdictHeader), req.TLS != nil)
			check(t, http.NewResponseController(w).Flush())
			w.Header().Set(http.TrailerPrefix+verdictHeader, "paid")
			w.Header().Set(http.TrailerPrefix+"Other", "kept")
		}, nil)
		a := r.expect(http.StatusOK, r.client(major), nil, http.Header{verdictHeader: {"paid"}})
		if a.major != major || a.body != `"" true` || a.header.Get(verdictHeader) != "" || fmt.Sprint(a.trailer) != "map[Other:[kept]]" {
			t.Errorf("%+v", a)
		}
		if attempts := r.Guard.Explain(time.Now(), visitor).Attempts; attempts != 0 {
			t.Errorf("%d attempts were not refunded", attempts)
		}
	})
}

func TestVerdictsBan(t *testing.T) {
	for name, c := range map[string]struct {
		verdict  string
		header   http.Header
		requests int
		want     string
	}{
		"bad":            {`bad; reason="no \"work\""`, nil, 3, `5m0s for bad request: no "work"`},
		"ban":            {"BAN", nil, 1, "1m0s for banned by the upstream"},
		"hostile reason": {"ban; reason=\"\x1b" + strings.Repeat("x", 300) + `"`, nil, 1, "1m0s for banned by the upstream: \ufffd" + strings.Repeat("x", 175)},
		"broken reason":  {`ban; reason="`, nil, 1, "1m0s for banned by the upstream"},
		"cross-site":     {"bad", http.Header{"Origin": {"https://elsewhere.example"}}, 3, "1m0s for bad request"},
		"same origin":    {"bad", http.Header{"Origin": {"null"}, "Sec-Fetch-Site": {"same-origin"}}, 3, "5m0s for bad request"},
	} {
		run(t, name, func(t *testing.T) {
			r := newRig(t, judging(c.verdict), nil)
			client := r.client(2)
			for range c.requests {
				r.expect(http.StatusOK, client, nil, c.header)
			}
			if got := r.events(events.Banned); !slices.Equal(got, []string{c.want}) {
				t.Errorf("%q", got)
			}
			if a, err := r.post(client, nil, nil); err == nil {
				t.Errorf("a banned source got %d", a.status)
			}
		})
	}
}

func TestExcessRequestsGet429(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, drain, func(l *limits.Limits, _ *limits.Host) {
			l.Requests, l.RequestWindow, l.RequestDelay = 10, time.Hour, time.Millisecond
		})
		client := r.client(1)
		for range 11 {
			r.expect(http.StatusOK, client, nil, nil)
		}
		retry, err := time.ParseDuration(r.expect(http.StatusTooManyRequests, client, nil, nil).header.Get("Retry-After") + "s")
		if err != nil || retry < 59*time.Minute || r.Journal.Totals.Delayed.Load() != 1 || r.Guard.Usage().Delayed != 0 {
			t.Errorf("retry after %v (%v), %d delayed", retry, err, r.Journal.Totals.Delayed.Load())
		}
	})
}

func TestBodiesThatDoNotFitScoreNothing(t *testing.T) {
	const size = 100_000
	for name, c := range map[string]struct {
		limit    func(*limits.Limits, *limits.Host)
		declared bool
		status   int
	}{
		"at the limit":    {func(l *limits.Limits, _ *limits.Host) { l.MaxBodyBytes = size }, true, http.StatusOK},
		"declared":        {func(l *limits.Limits, _ *limits.Host) { l.MaxBodyBytes = size - 1 }, true, http.StatusRequestEntityTooLarge},
		"undeclared":      {func(l *limits.Limits, _ *limits.Host) { l.MaxBodyBytes = size - 1 }, false, http.StatusRequestEntityTooLarge},
		"over the budget": {func(_ *limits.Limits, h *limits.Host) { h.BodyBytesInFlight = size - 1 }, true, http.StatusServiceUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			everyVersion(t, func(t *testing.T, major int) {
				r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
					if _, err := io.ReadAll(req.Body); err != nil {
						w.Header().Set(verdictHeader, "bad")
						http.Error(w, "the upstream's own complaint", http.StatusBadRequest)
					}
				}, c.limit)
				var body io.Reader = bytes.NewReader(make([]byte, size))
				if !c.declared {
					body = io.MultiReader(body)
				}
				if a := r.expect(c.status, r.client(major), body, nil); a.body != "" || r.events(events.Scored) != nil {
					t.Errorf("body %q, scored %q", a.body, r.events(events.Scored))
				}
			})
		})
	}
}

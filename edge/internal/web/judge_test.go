package web

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/fair"
	"github.com/hv-edge/hv-edge/edge/internal/match"
	proxy "github.com/hv-edge/hv-edge/edge/internal/upstream"
)

// If it did, a crowd of such clients would make the upstream seem quick, and be let through whole.
func TestAClientThatGivesUpSaysNothingOfAPagesCost(t *testing.T) {
	const work = time.Second
	everyVersion(t, func(t *testing.T, major int) {
		r := newRig(t, func(_ http.ResponseWriter, request *http.Request) {
			select {
			case <-time.After(work):
			case <-request.Context().Done():
			}
		}, site())
		client := r.client(major)
		r.expect(http.StatusOK, client, nil, nil)
		client.Timeout = work / 10
		if _, err := r.post(client, nil, nil); err == nil {
			t.Fatal("the client did not give up")
		}
		time.Sleep(work)
		next := fair.Request{Route: fair.RouteOf(http.MethodPost, serverAddr.Addr().String(), "/")}
		if r.pressure.queue.Enter(&next); next.Cost() != work {
			t.Errorf("the page is taken to cost %v", next.Cost())
		}
	})
}

func TestOnlyTheUpstreamsOwnStatusMatchesARule(t *testing.T) {
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err != nil || r.URL.Path == "/crash" {
			panic(http.ErrAbortHandler)
		}
		w.WriteHeader(http.StatusBadRequest)
	}))
	defer backend.Close()
	address, err := proxy.ParseURL(backend.URL)
	check(t, err)
	for name, c := range map[string]struct {
		request, status string
		matches         bool
	}{
		"an upload that is given up": {"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nhalf", "400", false},
		"an upstream that crashes":   {"GET /crash HTTP/1.0\r\n\r\n", "502", false},
		"the upstream's refusal":     {"GET / HTTP/1.0\r\n\r\n", "400", true},
	} {
		t.Run(name, func(t *testing.T) {
			upstream, err := proxy.New(proxy.Config{URL: address}, 1, slog.New(slog.DiscardHandler))
			check(t, err)
			r := startRig(t, upstream, site())
			r.Book.Set([]match.Rule{{Name: "errors", Statuses: []int{400, 502}, Limit: 2, Window: time.Hour, Action: match.Ban}})
			conn := r.secure(r.dial())
			if r.send(conn, c.request); strings.HasPrefix(c.request, "POST") {
				check(t, conn.CloseWrite())
			}
			line := make([]byte, len("HTTP/1.1 200"))
			_, err = io.ReadFull(conn, line)
			check(t, err)
			if matches := r.Book.Report()[0].Matches; !strings.HasSuffix(string(line), c.status) || (matches > 0) != c.matches {
				t.Errorf("%s, and %d matches", line, matches)
			}
		})
	}
}

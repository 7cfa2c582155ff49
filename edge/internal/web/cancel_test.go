package web

import (
	"net/http"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/fair"
	"github.com/hv-edge/hv-edge/edge/internal/match"
)

const slowPageTakes = time.Second

// slowPage answers as the proxy does, with 400, once its client has left.
func slowPage(w http.ResponseWriter, r *http.Request) {
	select {
	case <-time.After(slowPageTakes):
		if r.Header.Get("Malformed") == "" {
			return
		}
	case <-r.Context().Done():
	}
	w.WriteHeader(http.StatusBadRequest)
}

func (r *rig) giveUp(client http.Client) {
	r.Helper()
	client.Timeout = slowPageTakes / 10
	if _, err := r.post(&client, nil, nil); err == nil {
		r.Fatal("the client did not give up")
	}
	time.Sleep(slowPageTakes)
}

// If it did, a crowd of such clients would make the upstream seem quick, and be let through whole.
func TestAClientThatGivesUpSaysNothingOfAPagesCost(t *testing.T) {
	everyVersion(t, func(t *testing.T, major int) {
		r := newRig(t, slowPage, site())
		client := r.client(major)
		r.expect(http.StatusOK, client, nil, nil)
		r.giveUp(*client)
		next := fair.Request{Route: fair.RouteOf(http.MethodPost, serverAddr.Addr().String(), "/")}
		if r.pressure.queue.Enter(&next); next.Cost() != slowPageTakes {
			t.Errorf("the page is taken to cost %v", next.Cost())
		}
	})
}

func TestAClientThatGivesUpHasMadeNoBadRequest(t *testing.T) {
	everyVersion(t, func(t *testing.T, major int) {
		r := newRig(t, slowPage, site())
		r.Book.Set([]match.Rule{{Name: "malformed", Statuses: []int{http.StatusBadRequest}, Limit: 1, Window: time.Hour, Action: match.Ban}})
		client := r.client(major)
		if r.giveUp(*client); len(r.bans.All()) != 0 {
			t.Fatalf("banned for leaving: %+v", r.bans.All())
		}
		// The ban may close the connection before the answer is out.
		_, _ = r.post(client, nil, http.Header{"Malformed": {"yes"}})
		r.eventually("a bad request is banned", func() bool { return len(r.bans.All()) == 1 })
	})
}

package web

import (
	"net/http"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/fair"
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

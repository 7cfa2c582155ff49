package content_test

import (
	"crypto/ed25519"
	"encoding/json"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/content"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/server"
	"github.com/hv-edge/hv-edge/node/internal/simtest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

type document struct {
	Requests map[string]map[string]int
	System   map[string]float64
}

func TestStatsAreSignedDecayAndHideTheHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		net := simtest.New(t)
		host := net.Start(simtest.Options{})
		v := simtest.Visitor{T: t, Caller: net.Caller(), To: host.Target}
		read := func() (d document) {
			answer := simtest.Ask(v, rpc.PeerStats, 7, []byte("{}"), wire.ParseJSON[content.StatsAnswer])
			if !ed25519.Verify(host.Target.Server.Key[:], append(answer.Time.Bytes(), answer.Frame...), answer.Signature[:]) {
				t.Error("the signature is wrong")
			}
			text, err := wire.Expand(answer.Frame, 1<<16)
			nodetest.Must(t, err)
			nodetest.Must(t, json.Unmarshal(text, &d))
			return d
		}
		read()
		for range 100 {
			host.Stats.Count(rpc.Ping)
		}
		if got := read().Requests["PingV1"]["total"]; got != 0 {
			t.Errorf("the answer was not reused: %d pings", got)
		}
		time.Sleep(time.Hour)
		d := read()
		if pings := d.Requests["PingV1"]; pings["total"] != 100 || pings["per_hour"] != 37 || pings["per_day"] != 96 || len(d.System) != 7 {
			t.Errorf("got %v", d)
		}
		for name, figure := range d.System {
			if figure != 0 {
				t.Errorf("%s is published", name)
			}
		}
		if _, err := host.Stats.Handle(t.Context(), &server.Request{Bits: 6}); err == nil {
			t.Error("served for too little work")
		}
	})
}

package rpc

import (
	"encoding/hex"
	"errors"
	"slices"
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/peer"
)

func TestAnswersRoundTrip(t *testing.T) {
	random := nodetest.NewRandom()
	var records []peer.Record
	for range 10 {
		server := newActor(t)
		records = append(records, server.record)
		answering := func(kind Kind, answer any) *Caller {
			return callerOf(server.answer(kind, content, encode(t, answer)))
		}
		if got, _, err := answering(Ping, PingAnswer{server.record}).Ping(t.Context(), server.target()); err != nil || got != server.record {
			t.Errorf("ping gave %+v, %v", got, err)
		}
		if _, got, err := answering(Bootstrap, BootstrapAnswer{records}).Bootstrap(t.Context(), address); err != nil || !slices.Equal(got, records) {
			t.Errorf("bootstrap gave %+v, %v", got, err)
		}
		want := Failure{uint16(random.Uint32()), hex.EncodeToString(random.Bytes(random.IntN(50)))}
		_, _, err := answering(Error, want).Ping(t.Context(), server.target())
		if got, ok := errors.AsType[*Failure](err); !ok || *got != want {
			t.Errorf("%+v became %v", want, err)
		}
	}
}

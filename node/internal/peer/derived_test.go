package peer

import (
	"strings"
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func TestWorkIsHashedOnceAndOnlyForTheSameRecord(t *testing.T) {
	honest := newSelf(t).Record()
	first := honest.derive()
	if again := honest; again.derive() != first {
		t.Error("the same record was hashed again")
	}
	for name, alter := range map[string]func(*Record){
		"address": func(r *Record) { r.Address = "192.0.2.2:443" },
		"date":    func(r *Record) { r.SignedAt-- },
		"work":    func(r *Record) { r.BestOfDay.Salt[0]++ },
	} {
		nodetest.Must(t, honest.Verify(wire.Dev, now))
		altered := honest
		if alter(&altered); altered.Verify(wire.Dev, now) == nil || altered.Hash() == first.hash {
			t.Errorf("another %s passed under a signature just seen", name)
		}
	}
}

func TestOversizedRecordIsNotKept(t *testing.T) {
	record := newSelf(t).Record()
	record.Address = strings.Repeat("1", 1<<10)
	if first := record.derive(); record.derive() == first {
		t.Error("it was kept")
	}
}

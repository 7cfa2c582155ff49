package peer

import (
	"encoding/json"
	"math"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/pow"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

var now = time.UnixMilli(1_800_000_000_000)

func newSelf(t testing.TB) *Self {
	signer, err := MineIdentity(t.Context(), pow.Searcher{}, wire.Dev.IdentityBits, now)
	nodetest.Must(t, err)
	return NewSelf(signer, Profile{netip.MustParseAddrPort("192.0.2.1:443"), "1.0"}, now)
}

func TestVerify(t *testing.T) {
	self := newSelf(t)
	honest := self.Record()
	nodetest.Must(t, honest.Verify(wire.Dev, now))
	if honest.Verify(wire.Main, now) == nil {
		t.Error("a dev identity passed on main")
	}

	// The owner signs each lie, so that the signature is not what exposes it.
	for name, lie := range map[string]func(*Record){
		"chosen id":          func(r *Record) { r.ID[0]++ },
		"inflated work":      func(r *Record) { r.BestOfMonth.Bits++ },
		"future date":        func(r *Record) { r.SignedAt = math.MaxInt64 },
		"URL for an address": func(r *Record) { r.Address = "example.com:443/x" },
		"text in a zone":     func(r *Record) { r.Address = "[fe80::1%\x1b[2J]:443" },
		"escape in version":  func(r *Record) { r.Version = "\x1b[2J" },
		"endless version":    func(r *Record) { r.Version = strings.Repeat("1", 129) },
		"future work": func(r *Record) {
			r.BestOfDay.Time = math.MaxInt64
			r.BestOfDay.Bits = pow.Bits(r.BestOfDay.Work(r.Server()))
		},
	} {
		record := honest
		lie(&record)
		record.Signature = self.signer.Sign(record.signedHash(record.workHashes()))
		if record.Verify(wire.Dev, now) == nil {
			t.Errorf("%s was accepted", name)
		}
	}

	moved := honest
	moved.Address = "192.0.2.2:443"
	if moved.Verify(wire.Dev, now) == nil {
		t.Error("a stranger changed the address")
	}
}

func TestCreditKeepsTheBestWork(t *testing.T) {
	self := newSelf(t)
	first := self.Record()
	self.Credit(Work{Bits: 1, Stamp: pow.Stamp{Time: wire.MillisOf(now)}}, now)
	if self.Record() != first {
		t.Error("lesser work changed the record")
	}

	// After ten days, one bit beats the identity's work for the day but not for the month.
	later := now.Add(10 * day)
	work := Work{Stamp: pow.Stamp{Time: wire.MillisOf(later)}}
	for pow.Bits(work.Work(first.Server())) != 1 {
		work.Salt[0]++
	}
	work.Bits = 1
	self.Credit(work, later)
	got := self.Record()
	nodetest.Must(t, got.Verify(wire.Dev, later))
	if got.BestOfDay != work || got.BestOfMonth != first.Identity || got.SignedAt <= first.SignedAt {
		t.Errorf("got %+v", got)
	}
}

func TestARecordSignedAYearAheadIsRedated(t *testing.T) {
	self, ahead := newSelf(t), now.AddDate(1, 0, 0)
	first := self.Record()
	if self.Redate(now, time.Minute); self.Record() != first {
		t.Error("a record that was on time changed")
	}
	self.Credit(Work{Bits: 30, Stamp: pow.Stamp{Time: wire.MillisOf(ahead)}}, ahead)
	self.Redate(now, time.Minute)
	got := self.Record()
	nodetest.Must(t, got.Verify(wire.Dev, now))
}

func TestScore(t *testing.T) {
	record := Record{
		BestOfDay:   Work{Bits: 20, Stamp: pow.Stamp{Time: wire.MillisOf(now.Add(-2 * day))}},
		BestOfMonth: Work{Bits: 16, Stamp: pow.Stamp{Time: wire.MillisOf(now.Add(month))}},
	}
	if got := record.Score(now); got != 5+16 {
		t.Errorf("got %v, want 21", got)
	}
}

func TestJSONRoundTrip(t *testing.T) {
	random := nodetest.NewRandom()
	hash := func() wire.Hash { return wire.Hash(random.Bytes(32)) }
	work := func() Work { return Work{pow.ReadStamp(random.Bytes(pow.StampSize)), uint8(random.Uint32())} }
	for range 100 {
		want := Record{
			hash(), hash(), hash(), work(), work(), work(), hash().String(), hash().String(),
			wire.Millis(random.Uint64()), wire.Signature(random.Bytes(64)),
		}
		if got := reencode(t, want); got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	}
}

func reencode(t *testing.T, record Record) (again Record) {
	text, err := json.Marshal(record)
	nodetest.Must(t, err)
	nodetest.Must(t, json.Unmarshal(text, &again))
	return again
}

func FuzzRecord(f *testing.F) {
	seed, err := json.Marshal(newSelf(f).Record())
	nodetest.Must(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, text []byte) {
		var record Record
		if json.Unmarshal(text, &record) != nil {
			return
		}
		if score := record.Score(now); !(score >= 0 && score <= 510) {
			t.Errorf("score %v", score)
		}
		if record.Verify(wire.Dev, now) == nil && reencode(t, record) != record {
			t.Errorf("%s changed in passing", text)
		}
	})
}

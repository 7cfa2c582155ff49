package peer

import (
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// Profile is what a server says of itself beside its identity.
type Profile struct {
	Address netip.AddrPort
	Version string
}

// Check refuses a profile whose record would not verify.
func (p Profile) Check() error {
	if !p.Address.IsValid() || p.Address.Addr().Zone() != "" {
		return fmt.Errorf("cannot announce %q: want ip:port, without a zone", p.Address)
	}
	return checkVersion(p.Version)
}

// Self keeps a server's own record signed and current. It is safe for concurrent use.
type Self struct {
	signer *Identity

	mu     sync.Mutex
	record Record
}

// NewSelf signs a first record, in which the identity's work stands for all work.
func NewSelf(signer *Identity, profile Profile, now time.Time) *Self {
	work := Work{Stamp: signer.Stamp, Bits: signer.Bits}
	s := &Self{signer: signer, record: Record{
		ID: signer.ID, Key: signer.Key, Commitment: signer.Commitment,
		Identity: work, BestOfDay: work, BestOfMonth: work,
		Version: profile.Version, Address: profile.Address.String(),
	}}
	s.sign(now)
	return s
}

// Record returns the current record.
func (s *Self) Record() Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.record
}

// Credit offers verified work that a caller did for this server. The record
// takes it wherever it beats what is there.
func (s *Self) Credit(work Work, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.record.works()
	if work.decayed(now, day) > s.record.BestOfDay.decayed(now, day) {
		s.record.BestOfDay = work
	}
	if work.decayed(now, month) > s.record.BestOfMonth.decayed(now, month) {
		s.record.BestOfMonth = work
	}
	if s.record.works() != before {
		s.sign(now)
	}
}

// Redate signs afresh if the record is dated more than drift ahead, as it is after
// the clock was set back. Everyone would refuse it until that date.
func (s *Self) Redate(now time.Time, drift time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := &s.record; r.SignedAt > wire.MillisOf(now).Add(drift) {
		r.BestOfDay, r.BestOfMonth, r.SignedAt = r.Identity, r.Identity, 0
		s.sign(now)
	}
}

func (s *Self) sign(now time.Time) {
	// Others keep the newer of two records, so the date must always advance.
	s.record.SignedAt = max(wire.MillisOf(now), s.record.SignedAt+1)
	s.record.Signature = s.signer.Sign(s.record.signedHash(s.record.workHashes()))
}

// Move puts another address in the record.
func (s *Self) Move(to netip.AddrPort, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.record.Address != to.String() {
		s.record.Address = to.String()
		s.sign(now)
	}
}

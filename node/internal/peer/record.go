// Package peer holds a server's identity, and the signed record by which it is
// known to others.
package peer

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/pow"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	day   = 24 * time.Hour
	month = 28 * day

	maxVersionLength = 128
)

// Work is a stamp and what it is worth.
type Work struct {
	pow.Stamp
	Bits uint8 `json:"z"`
}

// decayed halves the work's worth every halfLife. A future date earns nothing extra.
func (w Work) decayed(now time.Time, halfLife time.Duration) float64 {
	age := max(0, float64(wire.MillisOf(now))-float64(w.Time))
	return float64(w.Bits) * math.Exp2(-age/float64(halfLife.Milliseconds()))
}

// Record is a server's statement of who and where it is. Trust none of it
// before Verify.
type Record struct {
	ID          wire.Hash      `json:"id"`
	Key         wire.Hash      `json:"vkb"`
	Commitment  wire.Hash      `json:"pqcb"`
	Identity    Work           `json:"pi"`
	BestOfDay   Work           `json:"pcd"`
	BestOfMonth Work           `json:"pcm"`
	Version     string         `json:"ver"`  // not signed
	Address     string         `json:"addr"` // signed as text, so kept as text
	SignedAt    wire.Millis    `json:"ts"`
	Signature   wire.Signature `json:"sig"`
}

// Server returns the keys to which work for this peer is bound.
func (r *Record) Server() pow.Server { return pow.Server{Key: r.Key, Commitment: r.Commitment} }

// AddrPort returns the address, or the zero value unless it is a plain ip:port.
func (r *Record) AddrPort() netip.AddrPort {
	address, err := netip.ParseAddrPort(r.Address)
	if err != nil || address.Addr().Zone() != "" {
		return netip.AddrPort{}
	}
	return address
}

// Score grows with the work that callers have lately spent on the peer.
func (r *Record) Score(now time.Time) float64 {
	return r.BestOfDay.decayed(now, day) + r.BestOfMonth.decayed(now, month)
}

// Verify checks the record's form, dates, work and signature. It does not show
// that the server is at the address.
func (r *Record) Verify(rules wire.Rules, now time.Time) error {
	if err := checkVersion(r.Version); err != nil {
		return err
	}
	if !r.AddrPort().IsValid() {
		return fmt.Errorf("address %.64q is not ip:port", r.Address)
	}
	if max(r.SignedAt, r.Identity.Time, r.BestOfDay.Time, r.BestOfMonth.Time) > wire.MillisOf(now).Add(rules.FutureLimit) {
		return errors.New("record is dated in the future")
	}
	if r.Identity.Bits < rules.IdentityBits {
		return fmt.Errorf("identity claims %d bits of work, and this network needs %d", r.Identity.Bits, rules.IdentityBits)
	}
	d := r.derive()
	for i, work := range r.works() {
		if bits := pow.Bits(d.work[i]); bits != work.Bits {
			return fmt.Errorf("record claims %d bits for work worth %d", work.Bits, bits)
		}
	}
	if IDOf(d.work[0]) != r.ID {
		return errors.New("record's work does not yield its id")
	}
	if !d.signed {
		return errors.New("record's signature is wrong")
	}
	return nil
}

// Hash is what the record's signature covers.
func (r *Record) Hash() wire.Hash { return r.derive().hash }

func (r *Record) works() [3]Work { return [3]Work{r.Identity, r.BestOfDay, r.BestOfMonth} }

func (r *Record) workHashes() (hashes [3]wire.Hash) {
	for i, work := range r.works() {
		hashes[i] = work.Work(r.Server())
	}
	return hashes
}

func (r *Record) signedHash(work [3]wire.Hash) wire.Hash {
	return wire.Sum(r.ID[:], r.Key[:], r.Commitment[:], work[0][:], work[1][:], work[2][:], []byte(r.Address), r.SignedAt.Bytes())
}

// checkVersion keeps the one free-text field safe to print.
func checkVersion(version string) error {
	if len(version) > maxVersionLength || strings.ContainsFunc(version, func(c rune) bool { return c < ' ' || c > '~' }) {
		return fmt.Errorf("version %.32q is not printable ASCII of at most %d bytes", version, maxVersionLength)
	}
	return nil
}

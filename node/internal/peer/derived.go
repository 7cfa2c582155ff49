package peer

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const maxKeptText = 256

// derived is what follows from a record alone, at the cost of three work hashes
// and a signature check.
type derived struct {
	record Record
	work   [3]wire.Hash
	hash   wire.Hash
	signed bool
}

// lately holds the last record seen in each slot, since the same few come back
// in every bundle and token. A collision only costs the work again.
var lately [4096]atomic.Pointer[derived]

func (r *Record) derive() *derived {
	slot := &lately[int(binary.LittleEndian.Uint16(r.Signature[:]))%len(lately)]
	if d := slot.Load(); d != nil && d.record == *r {
		return d
	}
	d := &derived{record: *r, work: r.workHashes()}
	d.hash = r.signedHash(d.work)
	d.signed = Signed(r.Key, d.hash, r.Signature)
	// Unverified text may be of any length, and must not be held on to.
	if len(r.Version)+len(r.Address) <= maxKeptText {
		slot.Store(d)
	}
	return d
}

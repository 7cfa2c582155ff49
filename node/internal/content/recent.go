package content

import (
	"sync"

	"github.com/hv-edge/hv-edge/node/internal/envelope"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	maxRecentBytes = 4 << 20
	recentOverhead = 128 // bytes of bookkeeping for each bundle
)

// edition is all that our own bundles depend on. While it lasts, one signature
// serves every reader of a bucket.
type edition struct {
	second int64
	store  uint64      // its revision
	record wire.Millis // when ours was signed
}

type ownKey struct {
	kind     envelope.Kind
	location wire.Hash
}

// recent holds the bundles of one edition. It is safe for concurrent use.
type recent struct {
	mu      sync.Mutex
	edition edition
	bundles map[ownKey][]byte
	bytes   int
}

// get returns that edition's bundle, and calls build only if it is not held.
func (r *recent) get(e edition, key ownKey, build func() ([]byte, error)) ([]byte, error) {
	r.mu.Lock()
	if r.edition != e {
		r.edition, r.bundles, r.bytes = e, map[ownKey][]byte{}, 0
	}
	encoded, held := r.bundles[key]
	r.mu.Unlock()
	if held {
		return encoded, nil
	}

	encoded, err := build()
	r.mu.Lock()
	defer r.mu.Unlock()
	if bytes := r.bytes + recentOverhead + len(encoded); err == nil && r.edition == e && bytes <= maxRecentBytes {
		r.bundles[key], r.bytes = encoded, bytes
	}
	return encoded, err
}

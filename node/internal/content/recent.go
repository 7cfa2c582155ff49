package content

import (
	"sync"

	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	maxRecentBytes = 4 << 20
	recentOverhead = 128 // bytes of bookkeeping for each bundle
)

// bundleVersion is all that our own bundles depend on. While it lasts, one signature
// serves every reader of a bucket.
type bundleVersion struct {
	second int64
	store  uint64      // its revision
	record wire.Millis // when ours was signed
}

type ownKey struct {
	kind     rpc.Kind
	location wire.Hash
}

// recent holds the bundles of one version. It is safe for concurrent use.
type recent struct {
	mu      sync.Mutex
	edition bundleVersion
	bundles map[ownKey][]byte
	bytes   int
}

// get returns that version's bundle, and calls build only if it is not held.
func (r *recent) get(e bundleVersion, key ownKey, build func() ([]byte, error)) ([]byte, error) {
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

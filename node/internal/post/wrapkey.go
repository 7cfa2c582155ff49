package post

import (
	"bytes"
	"errors"
	"slices"
	"sync"

	"golang.org/x/crypto/argon2"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// profile is Argon2id's memory, in KiB. Nothing else varies between writers.
type profile uint32

const (
	weak   profile = 4096
	strong profile = 19456

	passes     = 2
	lanes      = 1
	headerSize = 15
)

func (p profile) header() []byte {
	const format, argon2id = 1, 2
	return slices.Concat([]byte{format, argon2id, argon2.Version}, wire.Uint32(int(p)), wire.Uint32(passes), wire.Uint32(lanes))
}

// profileOf keeps a stranger from choosing how much memory and time we spend.
func profileOf(header []byte) (profile, error) {
	for _, p := range []profile{weak, strong} {
		if bytes.Equal(header, p.header()) {
			return p, nil
		}
	}
	return 0, errors.New("encrypted data has an unknown format or key-derivation cost")
}

const keysPerShard = 4096

// The salt is fixed, so a key is derived once for all of a timeline's posts.
// Deriving under a shard's lock also bounds the memory that Argon2 holds.
var shards [4]struct {
	sync.Mutex
	keys map[wire.Hash]wire.Hash
}

func (p profile) wrapKey(password []byte) wire.Hash {
	name := wire.Sum(wire.Uint32(int(p)), password)
	shard := &shards[int(name[0])%len(shards)]
	shard.Lock()
	defer shard.Unlock()
	key, known := shard.keys[name]
	if !known {
		if shard.keys == nil || len(shard.keys) >= keysPerShard {
			shard.keys = map[wire.Hash]wire.Hash{}
		}
		key = wire.Hash(argon2.IDKey(password, []byte("hashiverse-key-wrap"), passes, uint32(p), lanes, uint32(len(key))))
		shard.keys[name] = key
	}
	return key
}

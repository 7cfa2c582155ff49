package pow

import (
	"encoding/binary"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// Server is the pair of public values that binds work to one server. The zero
// Server stands for one whose keys the caller has yet to learn.
type Server struct {
	Key        wire.Hash // Ed25519
	Commitment wire.Hash // to post-quantum keys; hashed, never opened
}

// Stamp is work done for a Server. Identities, requests and Peer records all
// carry one.
type Stamp struct {
	Sponsor wire.Hash   `json:"sp"`
	Time    wire.Millis `json:"t"`
	Content wire.Hash   `json:"ch"`
	Salt    wire.Salt   `json:"s"`
}

// StampSize is the length of a Stamp's binary form.
const StampSize = 80

// ReadStamp reads the first StampSize bytes of b.
func ReadStamp(b []byte) Stamp {
	return Stamp{Sponsor: wire.Hash(b), Time: wire.ReadMillis(b[32:]), Content: wire.Hash(b[40:]), Salt: wire.Salt(b[72:])}
}

// Append appends the binary form.
func (s Stamp) Append(b []byte) []byte {
	b = binary.BigEndian.AppendUint64(append(b, s.Sponsor[:]...), uint64(s.Time))
	return append(append(b, s.Content[:]...), s.Salt[:]...)
}

// Subject hashes everything that the work covers except the salt.
func (s Stamp) Subject(server Server) wire.Hash {
	return wire.Sum(s.Sponsor[:], server.Key[:], server.Commitment[:], s.Time.Bytes(), s.Content[:])
}

// Work returns the stamp's work hash for that server.
func (s Stamp) Work(server Server) wire.Hash { return Hash(s.Subject(server), s.Salt) }

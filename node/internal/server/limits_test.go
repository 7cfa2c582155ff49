package server

import (
	"bytes"
	"context"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func TestBootstrapIsRateLimitedWithoutBlame(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, rpc.V1)
		newcomer := draft{kind: rpc.Bootstrap, unbound: true}
		for range unboundBurst {
			expect(t, postTo(s, bytes.NewReader(newcomer.bytes(s))), 200, "paid")
		}
		expect(t, postTo(s, bytes.NewReader(newcomer.bytes(s))), 503, "")
		expect(t, postTo(s, bytes.NewReader(draft{kind: rpc.Ping}.bytes(s))), 200, "paid")
		time.Sleep(time.Second)
		expect(t, postTo(s, bytes.NewReader(newcomer.bytes(s))), 200, "paid")
	})
}

func TestStalledUploadsShareABudgetAndBlockNoSmallRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, rpc.V1)
		upload := draft{kind: rpc.CachePostBundle, alter: func(h *rpc.Header) { h.Length = 4 << 20 }}
		stalled, hangUp := io.Pipe()
		var group sync.WaitGroup
		for range payloadBudget / (4 << 20) {
			header := upload.bytes(s)
			group.Go(func() { expect(t, postTo(s, io.MultiReader(bytes.NewReader(header), stalled)), 400, "") })
		}
		synctest.Wait()
		large := draft{kind: rpc.CachePostBundle, payload: strings.Repeat("x", 1<<20)}
		expect(t, postTo(s, bytes.NewReader(large.bytes(s))), 503, "")
		expect(t, postTo(s, bytes.NewReader(draft{kind: rpc.Ping}.bytes(s))), 200, "paid")
		hangUp.CloseWithError(io.ErrClosedPipe)
		group.Wait()
		expect(t, postTo(s, bytes.NewReader(large.bytes(s))), 200, "paid")
	})
}

func TestHandlersRunTogetherUpToTheirLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, rpc.V1)
		s.Handlers[rpc.Ping] = func(context.Context, *Request) ([]byte, error) {
			time.Sleep(time.Second)
			return nil, nil
		}
		began := time.Now()
		var group sync.WaitGroup
		for range 2 * maxHandlers {
			request := draft{kind: rpc.Ping}.bytes(s)
			group.Go(func() { expect(t, postTo(s, bytes.NewReader(request)), 200, "paid") })
		}
		if group.Wait(); time.Since(began) != 2*time.Second {
			t.Errorf("took %v", time.Since(began))
		}
	})
}

func TestGuardKnowsEveryStatement(t *testing.T) {
	s, random := newServer(t, rpc.V1), nodetest.NewRandom()
	hash := func() wire.Hash { return wire.Hash(random.Bytes(32)) }
	location, grant := hash(), message.Grant{Peer: s.Self.Record()}
	s.Holds = func(l wire.Hash) bool { return l == location }
	id := hash()
	for _, statement := range []interface{ Preimage() []byte }{
		&message.ClaimToken{Grant: grant}, &message.CommitToken{Grant: grant}, &message.HealToken{Grant: grant}, &message.CacheToken{Grant: grant},
		&post.FeedbackHeader{Location: location}, &post.FeedbackHeader{Location: hash(), Body: location}, &post.BundleHeader{Location: hash()},
		&post.BundleHeader{Location: location, Sealed: true, Count: 1, IDs: []wire.Hash{id}, Lengths: []uint32{9}, Healed: []wire.Hash{id}},
	} {
		if !s.resemblesStatement(statement.Preimage()) {
			t.Errorf("would sign %T", statement)
		}
	}
}

// Each payload is cut to the one size that any bytes can have as a statement.
func TestGuardPassesHonestOpenings(t *testing.T) {
	s, random := newServer(t, rpc.V1), nodetest.NewRandom()
	location := wire.Hash(random.Bytes(32))
	s.Holds = func(l wire.Hash) bool { return l == location }
	const prefix = "\x00\x00\x00\x00\x00\x00\x01\x23"
	for _, opening := range []string{
		`{"bucket_location":{"bucket_type":"User","base_id":"`, `{"peer_self":{"id":"`, prefix + `{"bucket_type":"User","base_id":"`,
		prefix + `{"peer":{"id":"`, prefix + `{"url":"https://é.é.é.é/`, string(location[:]),
	} {
		for literals := 150; literals < 230; literals++ {
			payload := slices.Concat([]byte(opening), random.Bytes(literals-len(opening)), make([]byte, 100))
			for _, sent := range [][]byte{payload, append([]byte{0}, payload...), wire.Compress(payload)} {
				if s.resemblesStatement(sent[:feedbackHeaderSize]) {
					t.Fatalf("refused %q", sent[:feedbackHeaderSize])
				}
			}
		}
	}
}

package stockdir

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func TestTheIdentityIsFoundWithoutABundle(t *testing.T) {
	own, err := findIdentity(nodetest.Testdata(t, "stock/server/1/database"), peer.Record{}, wire.Dev)
	if err != nil || own == nil || !strings.HasPrefix(own.ID.String(), "8b88d49b") {
		t.Errorf("found: %v, %v", own != nil, err)
	}
}

// Whatever a file holds, it yields only the bundle and the identity that were signed.
func FuzzFiles(f *testing.F) {
	d, err := Read(f.Context(), nodetest.Testdata(f, "stock/server"), wire.Dev)
	nodetest.Must(f, err)
	signer := peer.NewSelf(d.Identity, peer.Profile{}, time.Now()).Record()
	for _, path := range d.Bundles {
		content, err := os.ReadFile(path)
		nodetest.Must(f, err)
		f.Add(content)
	}
	f.Add(append([]byte("server_id"), d.Identity.Stock()...))
	f.Add(signer.Key[:])
	f.Fuzz(func(t *testing.T, content []byte) {
		if b, err := Parse(content, wire.Dev); err == nil && b.Peer.ID != signer.ID {
			t.Errorf("a bundle by %v passed", b.Peer.ID)
		}
		if bundle, rest := Cut(content); len(bundle)+len(rest) != len(content) {
			t.Errorf("cut into %d and %d bytes", len(bundle), len(rest))
		}
		identityIn(content, peer.Record{}, wire.Dev)
		if own := identityIn(content, signer, wire.Dev); own != nil && own.ID != signer.ID {
			t.Errorf("found %v", own.ID)
		}
	})
}

package peer

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/pow"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func mine(t testing.TB) *Identity {
	i, err := MineIdentity(t.Context(), pow.Searcher{}, 8, time.Now())
	nodetest.Must(t, err)
	return i
}

func TestStockForm(t *testing.T) {
	random := nodetest.NewRandom()
	for range 20 {
		private := ed25519.NewKeyFromSeed(random.Bytes(32))
		want := assemble(private, PublicIdentity{
			Server: pow.Server{Key: wire.Hash(private[32:]), Commitment: wire.Hash(random.Bytes(32))},
			Stamp:  pow.ReadStamp(random.Bytes(pow.StampSize)),
		})
		got, err := ParseStockIdentity(want.Stock(), want.Bits)
		nodetest.Must(t, err)
		if got.PublicIdentity != want.PublicIdentity || got.ID != want.ID || !Signed(want.Key, wire.Hash{1}, got.Sign(wire.Hash{1})) {
			t.Fatalf("got %v, want %v", got.PublicIdentity, want.PublicIdentity)
		}
		if _, err := ParseStockIdentity(want.Stock(), want.Bits+1); err == nil {
			t.Fatal("too little work was accepted")
		}
	}
}

func TestEveryByteIsChecked(t *testing.T) {
	i := mine(t)
	if i.ID[31] != 0 {
		t.Errorf("id %v does not end in its work's zeros", i.ID)
	}
	for at := range StockIdentitySize {
		stock := i.Stock()
		stock[at] ^= 1
		if _, err := ParseStockIdentity(stock, 0); err == nil {
			t.Errorf("damage to byte %d went unnoticed", at)
		}
	}
}

func TestFileIsPrivateAndNeverReplaced(t *testing.T) {
	path := filepath.Join(t.TempDir(), "identity")
	first := mine(t)
	nodetest.Must(t, first.Save(path))
	if err := mine(t).Save(path); !errors.Is(err, fs.ErrExist) {
		t.Errorf("second save: got %v", err)
	}
	loaded, err := LoadIdentity(path, 8)
	nodetest.Must(t, err)
	info, err := os.Stat(path)
	nodetest.Must(t, err)
	files, err := os.ReadDir(filepath.Dir(path))
	nodetest.Must(t, err)
	if loaded.ID != first.ID || info.Mode() != 0o600 || len(files) != 1 {
		t.Errorf("id %v, mode %v, files %v", loaded.ID, info.Mode(), files)
	}
}

func TestLoadNamesTheFault(t *testing.T) {
	stock := string(mine(t).Stock())
	for want, content := range map[string]string{
		"newer hv-edge":           "hv-edge identity 2\n" + stock,
		"not an hv-edge identity": stock,
		"208 bytes":               "hv-edge identity 1\n" + stock[1:],
		"over 209 bytes":          "hv-edge identity 1\n" + stock + stock,
	} {
		path := filepath.Join(t.TempDir(), "identity")
		nodetest.Must(t, os.WriteFile(path, []byte(content), 0o600))
		if _, err := LoadIdentity(path, 8); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("got %v, want the path and %q", err, want)
		}
	}
}

func FuzzParseStock(f *testing.F) {
	f.Add(mine(f).Stock())
	f.Add([]byte{})
	f.Fuzz(func(t *testing.T, b []byte) {
		if i, err := ParseStockIdentity(b, 0); err == nil && !bytes.Equal(i.Stock(), b) {
			t.Errorf("%x came back as %x", b, i.Stock())
		}
	})
}

package agent

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/ledger"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/post"
)

func TestFormat1Opens(t *testing.T) {
	author, err := authorIn(filepath.Dir(nodetest.Stored(t, 1, "key")))
	nodetest.Must(t, err)
	if author.ID.String() != "b3c6b9282684d04684ea134ad581be9c3198eda1afccedc31e9759ce1b1b65fa" {
		t.Errorf("the id is %v", author.ID)
	}
	nodetest.ReadsWhole(t, "peers", func(dir string) error {
		return ledger.Expendable[savedPeers](dir, "peers", 1).Update(func(*savedPeers) {})
	})
}

func TestAKeyFromAPhraseAndItsFollowsOpen(t *testing.T) {
	author, err := authorIn(filepath.Dir(nodetest.Stored(t, 2, "key")))
	nodetest.Must(t, err)
	a := &Agent{follows: ledger.New[[]string](filepath.Dir(nodetest.Stored(t, 2, "follows")), "follows", 1)}
	if followed, err := a.Follow(nil, nil); err != nil || len(followed) != 2 || author.ID.String()[:12] != "cfa713ffb25d" {
		t.Errorf("%v follows %v, %v", author.ID, followed, err)
	}
}

func TestAKeyWithADamagedNameIsNotReplaced(t *testing.T) {
	path := nodetest.Stored(t, 1, "key")
	content, err := os.ReadFile(path)
	nodetest.Must(t, errors.Join(err, os.WriteFile(path, bytes.Replace(content, []byte("seed"), []byte("sded"), 1), 0o600)))
	if _, err := authorIn(filepath.Dir(path)); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("got %v", err)
	}
}

func authorIn(dir string) (*post.Author, error) {
	return (&Agent{key: ledger.New[savedKey](dir, "key", 1)}).author()
}

package peer

import (
	"strings"
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func TestListIsBoundedAndNeverNull(t *testing.T) {
	if got := string(wire.JSON(List(nil))); got != "[]" {
		t.Errorf("got %s", got)
	}
	if peers, err := wire.ParseJSON[List]([]byte("[" + strings.Repeat("{},", 100_000) + "{}]")); err != nil || len(peers) != MaxListed {
		t.Errorf("kept %d peers: %v", len(peers), err)
	}
}

package peer

import (
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
)

func TestFormat1Opens(t *testing.T) {
	own, err := LoadIdentity(nodetest.Stored(t, 1, "identity"), 2)
	nodetest.Must(t, err)
	if own.ID.String() != "4c4dec6811e37bd0997b0bbaf7b8d0fd3103a17cbcacfe83b16607c877118325" {
		t.Errorf("the id is %v", own.ID)
	}
}

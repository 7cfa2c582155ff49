package edge

import (
	"github.com/hv-edge/hv-edge/edge/internal/admin"
	"github.com/hv-edge/hv-edge/edge/internal/geo"
)

// History says what is kept of the past, which files place an address, and who is told of trouble.
// The zero History keeps nothing, and deletes what was kept before.
type History = admin.Recording

func checkGeoFiles(paths []string) error { return new(geo.Atlas).Refresh(paths) }

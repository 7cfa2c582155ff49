package admin

import (
	"net/netip"

	"github.com/hv-edge/hv-edge/edge/control"
)

// Locate looks an address up in the geo files.
func (a *Admin) Locate(addr netip.Addr) control.Place { return a.atlas.Locate(addr) }

package cli

import (
	"context"
	"net/netip"
	"strings"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/edge/control"
)

func (a *app) erase(ctx context.Context, prefix netip.Prefix) error {
	result, err := socket.Await[control.EraseResult](ctx, a.stateDir, control.RouteErase, control.EraseRequest{Prefix: prefix})
	if err != nil {
		return err
	}
	return a.show(result, func() {
		a.printLine("Erased %s of %s.", plural(result.Erased, "record"), units.Prefix(result.Prefix))
		if len(result.Copies) > 0 {
			a.printLine("These old files in the state directory may still hold it: %s.", strings.Join(result.Copies, ", "))
		}
		if len(result.Remaining) > 0 {
			a.printLine("These bans still run. To forget them too, unban them and erase again:")
			a.printBans(result.Remaining)
		}
	})
}

package edge

import (
	"cmp"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/enforcer"
	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/kernel"
)

// Preload puts the stored bans in force on the watched ports, and returns those that it
// covered. It needs no network, and is for the time between a boot and [Open].
func Preload(config Config) (ports []uint16, err error) {
	now, log := time.Now(), config.logger()
	mode, err := guard.ParseMode(string(cmp.Or(config.Mode, control.Normal)))
	if err != nil {
		return nil, err
	}
	return enforcer.Preload(now, enforcer.Config{
		StateDir: config.StateDir, Lists: config.wantedLists(now), Mode: mode, Watch: enforcer.Watch{Ports: config.Watch.Ports}, Services: config.Services,
		Layers: config.Layers, Scope: kernel.Scope{WholeHost: config.WholeHost, KeepOpen: config.KeepOpen},
		Limits: limits.NewLive(config.Host, config.Limits, config.Networks), Problems: &events.Problems{Log: log}, Logger: log,
	})
}

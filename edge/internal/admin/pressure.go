package admin

import (
	"fmt"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/worker"
)

// scarceAbove is the fill from which a table counts as under pressure.
const scarceAbove = 0.8

// addPressure says what visitors are short of, and what keeps them from being served.
func addPressure(s *control.Status, figures worker.Figures) {
	slotsFull := figures.Usage.Full
	if slotsFull {
		s.Problems = append(s.Problems, "connections: every slot outside the reserve is taken, so a newcomer gets in only in place of an idle or stalled connection (host.connections)")
	}
	if s.Proxy != nil && s.Proxy.Problem != "" {
		s.Problems = append(s.Problems, "upstream: "+s.Proxy.Problem)
	}
	if sockets := figures.Sockets; sockets.Limit > 0 {
		if s.Tables["upstream_sockets"] = sockets; sockets.Used >= sockets.Limit {
			s.Problems = append(s.Problems, fmt.Sprintf("upstream sockets: all %d are taken", sockets.Limit))
		}
	}
	s.Pressure = []string{}
	for _, name := range []string{"connections", "upstream_sockets", "body_bytes", "delayed_requests"} {
		if fill := s.Tables[name]; float64(fill.Used) > scarceAbove*float64(fill.Limit) || name == "connections" && slotsFull {
			s.Pressure = append(s.Pressure, name)
		}
	}
}

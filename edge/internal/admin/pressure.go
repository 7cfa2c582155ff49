package admin

import (
	"fmt"
	"slices"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/web"
	"github.com/hv-edge/hv-edge/edge/internal/worker"
)

// scarceAbove is the fill from which a table counts as under pressure.
const scarceAbove = 0.8

var overloads = map[string]string{
	"upstream":   "upstream: more is asked of it than it can do, so strangers wait their turn",
	"node":       "node: more is asked of it than it can do, so strangers wait their turn",
	"cpu":        "cpu: hv-edge cannot keep up with the requests",
	"handshakes": "handshakes: they are flooded, so strangers may wait their turn",
}

// addPressure says what visitors are short of, and what keeps them from being served.
func addPressure(s *control.Status, figures worker.Figures) {
	slotsFull := figures.Usage.Full
	if slotsFull {
		s.Problems = append(s.Problems, "connections: every slot outside the reserve is taken, so a newcomer gets in only in place of another connection (host.connections)")
	}
	if s.Proxy != nil && s.Proxy.Problem != "" {
		s.Problems = append(s.Problems, "upstream: "+s.Proxy.Problem)
	}
	if sockets := figures.Sockets; sockets.Limit > 0 {
		if s.Tables["upstream_sockets"] = sockets; sockets.Used >= sockets.Limit {
			s.Problems = append(s.Problems, fmt.Sprintf("upstream sockets: all %d are taken", sockets.Limit))
		}
	}
	s.Pressure, s.Waiting = []string{}, figures.Waiting
	for _, name := range web.Scarce {
		if slices.Contains(figures.Scarce, name) {
			if s.Pressure = append(s.Pressure, name); overloads[name] != "" {
				s.Problems = append(s.Problems, overloads[name])
			}
		}
	}
	for _, name := range []string{"connections", "upstream_sockets", "body_bytes", "delayed_requests"} {
		if fill := s.Tables[name]; (float64(fill.Used) > scarceAbove*float64(fill.Limit) || name == "connections" && slotsFull) && !slices.Contains(s.Pressure, name) {
			s.Pressure = append(s.Pressure, name)
		}
	}
}

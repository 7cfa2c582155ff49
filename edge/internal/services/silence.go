package services

import (
	"fmt"
	"time"
)

const (
	// A detector is silent once this many connections have come, that long ago, without a line that it understands.
	silentConnections, silentFor = 5, 3 * time.Second
	// One that has worked is given this many, if the log has no new lines at all.
	unloggedConnections = 20
)

// checkSilence notices a detector that has stopped understanding its server, as after an upgrade.
func (w *Watcher) checkSilence(now time.Time, s *service) {
	f := s.figures
	if f.Refused = s.refused.Load(); f.Understood != s.heard.Understood {
		s.heard = f
	}
	connections, lines := int64(f.Connections-s.heard.Connections)-int64(f.Refused-s.heard.Refused), f.Lines-s.heard.Lines
	// A server need not log a connection that says nothing, and patterns match only what is rare.
	silent := connections >= silentConnections
	if f.Understood > 0 {
		silent = s.Detector != "" && (silent && lines >= silentConnections || connections >= unloggedConnections)
	}
	if !silent {
		s.silentSince = now
	}
	if s.silence = nil; now.Sub(s.silentSince) >= silentFor {
		s.silence = fmt.Errorf(`%s has connections, but its detector (%s) understands no line in %s: try "hv-edge logs test"`, s.Name, s.detectorName(), s.logName())
	}
	var problem error
	if s.silenceIsFault = s.Detector != "" && (s.Detector != "access-log" || lines > 0); s.silenceIsFault {
		problem = withRemedy(s.silence)
	}
	w.Problems.Set("detector of "+s.Name, problem)
}

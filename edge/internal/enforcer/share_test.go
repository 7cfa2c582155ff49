package enforcer

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/events"
)

func TestAnOutageShowsItsPresentCause(t *testing.T) {
	s, start := &sharing{problems: &events.Problems{Log: slog.New(slog.DiscardHandler)}}, time.Now()
	for _, step := range []struct {
		after       time.Duration
		cause, want string
	}{
		{0, "EOF", "EOF"},
		{time.Second, "no servers", "no servers"},
		{30 * time.Second, "timeout", "no servers"},
		{2 * time.Minute, "authorization violation", "authorization violation"},
	} {
		s.report(start.Add(step.after), errors.New(step.cause))
		if got := s.problems.List(); len(got) != 1 || !strings.HasSuffix(got[0], step.want) {
			t.Errorf("after %v: %q, want %q", step.after, got, step.want)
		}
	}
	if s.report(start, nil); len(s.problems.List()) > 0 || !s.connected.Load() {
		t.Error("it outlasted the outage")
	}
}

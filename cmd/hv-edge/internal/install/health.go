package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
)

const (
	healthTimeout = 30 * time.Second
	// steadyFor catches a version that starts, and then crashes.
	steadyFor  = 3 * time.Second
	healthPoll = 250 * time.Millisecond
)

// externalProblems depend on other servers or on the traffic, and not on the installed version.
// That of a site's certificate begins with the site's name.
var externalProblems = regexp.MustCompile(
	`^(certificate|\S+: certificate|public address|bootstrap|upstream|site \S+: upstream|upstream sockets|connections|cpu|handshakes):|^node: more is asked`)

// awaitHealth waits until one process has stayed healthy for a while.
func (s *System) awaitHealth(ctx context.Context, version string, before *daemon.Status) error {
	var pid int
	var since time.Time
	for deadline := time.Now().Add(healthTimeout); ctx.Err() == nil; time.Sleep(healthPoll) {
		status, err := s.Status(ctx)
		if err == nil {
			err = checkHealth(status, version, before)
		}
		switch {
		case err != nil:
			pid = 0
		case status.PID != pid:
			pid, since = status.PID, time.Now()
		case time.Since(since) >= steadyFor:
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("the service is not healthy after %v: %w", healthTimeout, cmp.Or(err, errors.New("it does not stay up")))
		}
	}
	return nil // Apply reports the interruption.
}

// checkHealth fails only for faults that the replaced version did not have.
func checkHealth(now daemon.Status, version string, before *daemon.Status) error {
	if now.Version != version {
		return fmt.Errorf("version %s runs instead of %s: see \"systemctl cat hv-edge\"", now.Version, version)
	}
	var tolerated []string
	if before != nil {
		for _, problem := range before.Problems {
			tolerated = append(tolerated, subject(problem))
		}
		for _, layer := range now.Layers {
			wanted := layer.Detail != "not selected" && !strings.HasPrefix(layer.Detail, "not needed")
			if !layer.Active && wanted && slices.Contains(before.EnforcedBy, layer.Name) && slices.Equal(now.Listen, before.Listen) {
				return fmt.Errorf("%s no longer enforces: %s", layer.Name, layer.Detail)
			}
		}
	}
	for _, problem := range now.Problems {
		if !externalProblems.MatchString(problem) && !slices.Contains(tolerated, subject(problem)) {
			return errors.New(problem)
		}
	}
	return nil
}

func subject(problem string) string {
	subject, _, _ := strings.Cut(problem, ":")
	return subject
}

// withLog adds the end of the service's log to a failure.
func (s *System) withLog(ctx context.Context, failure error) error {
	if failure == nil {
		return nil
	}
	if log, err := s.Run(ctx, "journalctl", "--unit", unit, "--lines=12", "--output=cat", "--quiet", "--no-pager"); err == nil && log != "" {
		return fmt.Errorf("%w\nits log ends:\n%s", failure, log)
	}
	return failure
}

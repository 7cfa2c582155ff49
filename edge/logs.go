package edge

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/hv-edge/hv-edge/edge/internal/detect"
	"github.com/hv-edge/hv-edge/edge/internal/geo"
	"github.com/hv-edge/hv-edge/edge/internal/logs"
	"github.com/hv-edge/hv-edge/edge/internal/services"
)

// ParseLogs is the work of the process that [Config.LogParser] starts. It needs no privilege, file or network.
func ParseLogs(link int) error { return logs.Serve(link) }

// LogFinding is a line that would count.
type LogFinding struct {
	Line    int        `json:"line"`
	Address netip.Addr `json:"address"`
	// Kind is failure or success.
	Kind string `json:"kind"`
	// Bans means that this failure reaches the limit, and no SSH login shields its source.
	Bans bool `json:"bans"`
	// Rule names the rule that bans for this request, which is then a failure whatever its status.
	Rule string `json:"rule,omitzero"`
}

// LogTrial is what a log would cause, if the kernel had seen each of its addresses connect.
type LogTrial struct {
	Findings          []LogFinding
	Lines, Understood int
}

// TryLog reads a log as the service would, from a file or from "journalctl --output=json". A line without a time has that of the one before.
// The rules of the Config apply to an access log.
func (c *Config) TryLog(s Service, log io.Reader) (trial LogTrial, err error) {
	var atlas geo.Atlas
	if slices.ContainsFunc(c.Rules, func(r Rule) bool { return r.NeedsPlace() }) {
		if err := atlas.Refresh(c.History.GeoFiles); err != nil {
			return trial, err
		}
	}
	judge := services.NewRuleTrial(c.allRules(), c.Host, s.Limits, atlas.Locate)
	detector, err := detect.New(detect.Spec{Detector: s.Detector, Patterns: s.Patterns, Service: s.Name, Rules: judge.Rules})
	if err != nil {
		return trial, err
	}
	const sources = 1 << 20
	now := time.Now()
	at, tally, loggedIn := now, detect.NewTally(s.Window, sources, nil), map[netip.Prefix]time.Time{}
	trial.Findings = []LogFinding{}
	for lines := bufio.NewReaderSize(transform.NewReader(log, unicode.BOMOverride(transform.Nop)), logs.ChunkBytes); err == nil; {
		var line []byte
		line, err = lines.ReadSlice('\n')
		for errors.Is(err, bufio.ErrBufferFull) {
			line = []byte("\n")
			_, err = lines.ReadSlice('\n')
		}
		result := detector.Scan(now, string(line), bytes.HasPrefix(line, []byte("{")) && bytes.Contains(line, []byte(`"__CURSOR"`)))
		trial.Lines, trial.Understood = trial.Lines+result.Lines, trial.Understood+result.Understood
		for _, f := range result.Findings {
			if f.At.IsZero() {
				f.At = at
			}
			at = f.At
			if rule, settled := judge.Try(f); settled {
				if rule != "" {
					trial.Findings = append(trial.Findings, LogFinding{trial.Lines, f.Addr, string(detect.Failure), true, rule})
				}
				continue
			}
			source := s.Limits.Source(f.Addr)
			news, failures := tally.Add(source, f)
			if !news {
				continue
			}
			if f.Kind == detect.Success && s.Detector == "sshd" {
				loggedIn[source] = at
			}
			reached := f.Kind == detect.Failure && failures >= s.Limit
			if reached {
				tally.Forgive(source)
			}
			trial.Findings = append(trial.Findings, LogFinding{trial.Lines, f.Addr, string(f.Kind), reached && at.Sub(loggedIn[source]) > services.ShieldFor, ""})
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return trial, err
}

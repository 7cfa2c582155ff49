package services

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/detect"
	"github.com/hv-edge/hv-edge/edge/internal/logs"
	"github.com/hv-edge/hv-edge/kernel/diskfile"
)

const (
	logsFile      = "logs.state"
	saveLogsEvery = 5 * time.Second
	mostLogsBytes = 256 << 20
)

var logsFormat = diskfile.Format{Name: "logs", Version: 1}

// savedLogs lets the next run go on where this one stopped. After a crash it reads some lines again, from the counts that came before them.
type savedLogs struct {
	At       time.Time                `json:"at"`
	Shields  map[netip.Addr]time.Time `json:"shields"`
	Services map[string]savedLog      `json:"services"`
}

type savedLog struct {
	Log      string                         `json:"log"`
	Position logs.Position                  `json:"position"`
	Sources  map[netip.Prefix]detect.Record `json:"sources"`
}

func (w *Watcher) loadLogState(now time.Time) {
	if !slices.ContainsFunc(w.services, (*service).ReadsLog) {
		return
	}
	var saved savedLogs
	data, err := logsFormat.Read(filepath.Join(w.StateDir, logsFile), mostLogsBytes)
	if err == nil {
		err = json.Unmarshal(data, &saved)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		saved = savedLogs{}
		w.Logger.Warn("reading the logs from their present end, and forgetting recent logins", "error", err)
	}
	// Most logs give whole seconds.
	w.savedAt, w.shields.byAddr = saved.At.Truncate(time.Second), saved.Shields
	for _, s := range w.services {
		old := saved.Services[s.Name]
		if s.tally, s.silentSince = detect.NewTally(s.Window, w.Limits.Host().Sources, old.Sources), now; old.Log == s.Log {
			s.position = old.Position
		}
	}
}

// Erase removes the failures and the logins of everything inside prefix, from the disk too.
func (w *Watcher) Erase(now time.Time, prefix netip.Prefix) error {
	if !slices.ContainsFunc(w.services, (*service).ReadsLog) {
		// Earlier settings may have left one.
		if err := os.Remove(filepath.Join(w.StateDir, logsFile)); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	w.mu.Lock()
	w.shields.erase(prefix)
	for _, s := range w.services {
		if s.ReadsLog() {
			s.tally.Erase(prefix)
		}
	}
	w.unsaved = true
	w.mu.Unlock()
	return w.saveLogState(now)
}

// saveLogState also shows its failure in the status.
func (w *Watcher) saveLogState(now time.Time) error {
	w.saving.Lock()
	defer w.saving.Unlock()
	w.mu.Lock()
	if !w.unsaved {
		w.mu.Unlock()
		return nil
	}
	saved := savedLogs{At: now, Shields: w.shields.all(now), Services: map[string]savedLog{}}
	for _, s := range w.services {
		if s.ReadsLog() {
			saved.Services[s.Name] = savedLog{s.Log, s.position, s.tally.Save(now)}
		}
	}
	w.unsaved = false
	w.mu.Unlock()

	data, err := json.Marshal(saved)
	if err == nil {
		err = logsFormat.Replace(filepath.Join(w.StateDir, logsFile), data)
	}
	if err != nil {
		// The draft's name would make each failure a new problem.
		if failed, ok := errors.AsType[*fs.PathError](err); ok {
			err = failed.Err
		}
		err = fmt.Errorf("the place in the logs cannot be saved, so a restart would count lines again: %w", err)
		w.mu.Lock()
		w.unsaved = true
		w.mu.Unlock()
	}
	w.Problems.Set("saving the logs", err)
	return err
}

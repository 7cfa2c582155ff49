package bpf

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
)

// layoutVersion numbers the layout of the counters, the one map that a start takes over from the last.
// The folder of pinned maps is named after it, so that every version can tell what it has found.
const (
	layoutVersion = 1
	layoutFolder  = "maps-v%d"
)

func layoutDir(pinDir string, version int) string {
	return filepath.Join(pinDir, fmt.Sprintf(layoutFolder, version))
}

func pinnedVersions(pinDir string) (versions []int, err error) {
	entries, err := os.ReadDir(pinDir)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("list the pinned maps: %w", err)
	}
	for _, entry := range entries {
		var version int
		if _, err := fmt.Sscanf(entry.Name(), layoutFolder, &version); err == nil {
			versions = append(versions, version)
		}
	}
	return versions, nil
}

// pinnedCounters returns nil if there are none to carry on from.
func pinnedCounters(pinDir string, spec *ebpf.MapSpec) (*ebpf.Map, error) {
	if pinDir == "" {
		return nil, nil
	}
	versions, err := pinnedVersions(pinDir)
	if err != nil {
		return nil, err
	}
	for _, version := range versions {
		if version > layoutVersion {
			return nil, fmt.Errorf("the maps pinned in %s have layout %d, and this build knows only up to %d: run a newer hv-edge, or `hv-edge cleanup`",
				pinDir, version, layoutVersion)
		}
	}
	counters, err := ebpf.LoadPinnedMap(filepath.Join(layoutDir(pinDir, layoutVersion), filterMapCounters), nil)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("open the pinned counters: %w", err)
	}
	if spec.Compatible(counters) != nil {
		return nil, counters.Close()
	}
	return counters, nil
}

// Pin puts the maps in Options.PinDir, in place of any earlier ones.
func (f *Filter) Pin() error {
	if f.pinDir == "" {
		return nil
	}
	dir := layoutDir(f.pinDir, layoutVersion)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("pin the XDP maps: %w", err)
	}
	for name, m := range map[string]*ebpf.Map{
		filterMapSettings: f.objects.Settings, filterMapCounters: f.objects.Counters,
		filterMapHosts4: f.objects.Hosts4, filterMapHosts6: f.objects.Hosts6, filterMapSpill: f.objects.Spill,
		filterMapPrefixes: f.objects.Prefixes, filterMapAllowed: f.objects.Allowed,
		filterMapLimits: f.objects.Limits, filterMapKnown: f.objects.Known, filterMapFlows: f.objects.Flows,
		filterMapDatagrams4: f.objects.Datagrams4, filterMapDatagrams6: f.objects.Datagrams6,
		filterMapSyns4: f.objects.Syns4, filterMapSyns6: f.objects.Syns6, filterMapCeilings: f.objects.Ceilings,
	} {
		if err := pinOver(m, filepath.Join(dir, name)); err != nil {
			return fmt.Errorf("pin the XDP map %s: %w", name, err)
		}
	}
	versions, err := pinnedVersions(f.pinDir)
	for _, version := range versions {
		if version < layoutVersion {
			err = errors.Join(err, os.RemoveAll(layoutDir(f.pinDir, version)))
		}
	}
	return err
}

func pinOver(m *ebpf.Map, path string) error {
	// A clone forgets where the map was pinned before, which may no longer be so.
	clone, err := m.Clone()
	if err != nil {
		return err
	}
	defer clone.Close()
	next := path + "-next"
	if err := os.RemoveAll(next); err != nil {
		return err
	}
	if err := clone.Pin(next); err != nil {
		return err
	}
	return os.Rename(next, path)
}

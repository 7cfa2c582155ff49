// Package geo finds an address's country and network in files of MaxMind's format.
package geo

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/oschwald/maxminddb-golang/v2"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
)

const (
	longestFile = 512 << 20
	// A damaged tree can lead to its networks without end.
	mostNetworks = 50_000_000
)

// database is one file. It is read and not mapped, because a mapped file that is overwritten would kill the process.
type database struct {
	tree   *maxminddb.Reader
	places map[uintptr]control.Place
}

func load(path string, size int64) (*database, error) {
	if size > longestFile {
		return nil, fmt.Errorf("it is larger than %d MiB", longestFile>>20)
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return parse(content)
}

// parse reads every network, so that damage shows now and not in a later look-up.
func parse(content []byte) (*database, error) {
	tree, err := maxminddb.OpenBytes(content)
	if err != nil {
		return nil, err
	}
	db, useful, networks := &database{tree, map[uintptr]control.Place{}}, false, 0
	for network := range tree.Networks(maxminddb.IncludeNetworksWithoutData()) {
		if networks++; network.Err() != nil || networks > mostNetworks {
			return nil, cmp.Or(network.Err(), errors.New("it has too many networks"))
		}
		if _, seen := db.places[network.Offset()]; !seen && network.Found() {
			place, err := decode(network)
			if err != nil {
				return nil, err
			}
			db.places[network.Offset()], useful = place, useful || place != control.Place{}
		}
	}
	if !useful {
		return nil, errors.New("it names no country and no network")
	}
	return db, nil
}

// record has the keys of GeoLite2 and DB-IP, and those of IPinfo, where country is a text and asn reads "AS64500".
type record struct {
	Country     any    `maxminddb:"country"`
	CountryCode string `maxminddb:"country_code"`
	Registered  struct {
		Code string `maxminddb:"iso_code"`
	} `maxminddb:"registered_country"`

	Number       uint32 `maxminddb:"autonomous_system_number"`
	Organization string `maxminddb:"autonomous_system_organization"`
	Traits       struct {
		Number       uint32 `maxminddb:"autonomous_system_number"`
		Organization string `maxminddb:"autonomous_system_organization"`
	} `maxminddb:"traits"`
	ASN    any    `maxminddb:"asn"`
	ASName string `maxminddb:"as_name"`
	Name   string `maxminddb:"name"`
}

func decode(network maxminddb.Result) (place control.Place, err error) {
	var r record
	if err := network.Decode(&r); err != nil {
		return place, err
	}
	country, _ := r.Country.(string)
	if fields, ok := r.Country.(map[string]any); ok {
		country, _ = fields["iso_code"].(string)
	}
	code := strings.ToUpper(cmp.Or(r.CountryCode, country, r.Registered.Code))
	if len(code) == 2 && strings.Trim(code, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == "" {
		place.Country = code
	}
	number, _ := strconv.ParseUint(strings.TrimPrefix(fmt.Sprint(r.ASN), "AS"), 10, 32) // None is 0.
	if place.ASN = cmp.Or(r.Number, r.Traits.Number, uint32(number)); place.ASN != 0 {
		place.Network = bans.CleanReason(cmp.Or(r.Organization, r.Traits.Organization, r.ASName, r.Name))
	}
	return place, nil
}

// Atlas is safe for concurrent use. The zero Atlas knows nothing.
type Atlas struct {
	databases atomic.Pointer[[]*database]

	mu    sync.Mutex
	files map[string]source
}

type source struct {
	// db is the last good copy, and problem what is wrong with the file as seen.
	db      *database
	seen    os.FileInfo
	problem error
}

// Refresh reads those of the files that are new or have changed. One that is refused leaves its last good copy in use.
func (a *Atlas) Refresh(paths []string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	var databases []*database
	var problems []error
	files := map[string]source{}
	for _, path := range paths {
		s := a.files[path]
		if s.refresh(path); s.db != nil {
			databases = append(databases, s.db)
		}
		if files[path] = s; s.problem != nil && s.db != nil {
			problems = append(problems, fmt.Errorf("geo file %s: %w; its last good copy stays in use", path, s.problem))
		} else if s.problem != nil {
			problems = append(problems, fmt.Errorf("geo file %s: %w", path, s.problem))
		}
	}
	a.files = files
	a.databases.Store(&databases)
	return errors.Join(problems...)
}

func (s *source) refresh(path string) {
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		err = errors.New("it is not a regular file")
	}
	if err != nil {
		s.seen, s.problem = nil, err
		return
	}
	if old := s.seen; old != nil && os.SameFile(old, info) && old.Size() == info.Size() && old.ModTime().Equal(info.ModTime()) {
		return
	}
	db, err := load(path, info.Size())
	// A change of owner or mode shows in none of the above.
	if s.db, s.seen, s.problem = cmp.Or(db, s.db), info, err; errors.Is(err, os.ErrPermission) {
		s.seen = nil
	}
}

// Empty reports that no file is in use.
func (a *Atlas) Empty() bool { return len(*cmp.Or(a.databases.Load(), new([]*database))) == 0 }

// Locate takes the country and the network each from the first file that has one.
func (a *Atlas) Locate(addr netip.Addr) (place control.Place) {
	databases := a.databases.Load()
	if databases == nil || !addr.IsValid() {
		return place
	}
	for _, db := range *databases {
		if found := db.tree.Lookup(addr); found.Found() {
			p := db.places[found.Offset()]
			if place.Country = cmp.Or(place.Country, p.Country); place.ASN == 0 {
				place.ASN, place.Network = p.ASN, p.Network
			}
		}
	}
	return place
}

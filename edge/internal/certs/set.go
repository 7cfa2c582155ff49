package certs

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/periodic"
)

// Each second, this many of the sites' certificates have their files read.
const filesPerSecond = 25

// Need is what a name of a site needs: the certificate in two files, or one of its own from the authority.
type Need struct{ CertFile, KeyFile, Name string }

// Need returns the zero Need for a name that gets the default certificate.
func (c Config) Need(name, certFile, keyFile string) Need {
	switch {
	case certFile != "":
		return Need{CertFile: certFile, KeyFile: keyFile}
	case !c.ACME.AgreeTerms || strings.HasPrefix(name, "*") || slices.Contains(c.ACME.For, name):
		return Need{}
	}
	return Need{Name: name}
}

// Set holds the default certificate, and those of the sites. It is safe for concurrent use.
type Set struct {
	*Source

	mu    sync.Mutex
	sites map[Need]*Source
	// renewing ends the renewal of each source that has begun.
	renewing map[*Source]context.CancelFunc
	// unread are the certificates whose files are next to be read.
	unread []*Source
}

// OpenSet loads or makes the default certificate. It contacts no one.
func OpenSet(config Config, stateDir string, read ReadFunc) (*Set, error) {
	main, err := Open(config, stateDir, read)
	return &Set{Source: main, renewing: map[*Source]context.CancelFunc{}}, err
}

// Change is [Source.Reload] for them all. It returns the source of each need.
func (s *Set) Change(config Config, needs []Need) (map[Need]*Source, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var key *ecdsa.PrivateKey
	next := map[Need]*Source{}
	for _, need := range needs {
		var err error
		switch {
		case need == Need{} || next[need] != nil:
		case need.Name == "":
			next[need], err = s.openFiles(need)
		default:
			if key == nil {
				key, err = s.accountKey(config.ACME)
			}
			if next[need] = s.sites[need]; next[need] == nil && err == nil {
				next[need] = s.sibling(need.Name)
				err = next[need].openName(key)
			}
		}
		if err != nil {
			return nil, err
		}
	}
	if err := s.Reload(config); err != nil {
		return nil, err
	}
	for need, source := range next {
		if need.Name != "" {
			source.orderFor(need.Name, config.ACME)
		}
	}
	s.sites, s.unread = next, nil
	return next, nil
}

// openFiles fails only for files that a reload has added. Otherwise one site would keep all the rest from starting.
func (s *Set) openFiles(need Need) (*Source, error) {
	source, config := s.sibling(""), Config{CertFile: need.CertFile, KeyFile: need.KeyFile}
	err := source.apply(config)
	if old := s.sites[need]; err != nil && old != nil {
		return old, nil
	} else if err != nil && s.sites == nil {
		source.config, source.origin, source.files.problem, err = config, FromFiles, err, nil
	}
	return source, err
}

func (s *Source) sibling(name string) *Source {
	return &Source{
		Logger: s.Logger, challenges: s.challenges, orders: s.orders, read: s.read, wake: make(chan struct{}, 1),
		dir: filepath.Join(s.dir, "sites", name), origin: FromSelf,
	}
}

// accountKey returns the key under which every name is ordered.
func (s *Source) accountKey(config ACME) (*ecdsa.PrivateKey, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.openACME(config); err != nil {
		return nil, err
	}
	s.save()
	return s.account.signer, nil
}

// openName reads what is stored for one name, whose account file holds its attempts and no key.
func (s *Source) openName(key *ecdsa.PrivateKey) error {
	err := s.readStored(&account{Format: stateFormat, signer: key})
	if err == nil && s.issued != nil {
		s.serve(&s.issued.certificate, FromAuthority)
	}
	return err
}

func (s *Source) orderFor(name string, config ACME) {
	s.mu.Lock()
	defer s.mu.Unlock()
	config.For = []string{name}
	s.config.ACME = config
	s.account.Attempts.resetBackoff()
	s.rouse()
}

// Run keeps the certificates fresh until ctx ends. Each second it reports what is wrong.
func (s *Set) Run(ctx context.Context, report func(main error, sites []error)) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	tasks.Go(func() { s.keepRenewing(ctx) })
	round := func(now time.Time) {
		s.followFiles()
		s.retire(now)
		report(s.problem(now), s.tendSites(ctx, now, &tasks))
	}
	round(time.Now())
	periodic.Run(ctx, time.Second, round)
}

func (s *Set) tendSites(ctx context.Context, now time.Time, tasks *sync.WaitGroup) (problems []error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	unwanted, refill := maps.Clone(s.renewing), len(s.unread) == 0
	for need, source := range s.sites {
		if delete(unwanted, source); need.Name != "" && s.renewing[source] == nil {
			own, cancel := context.WithCancel(ctx)
			s.renewing[source] = cancel
			tasks.Go(func() { source.keepRenewing(own) })
		} else if need.Name == "" && refill {
			s.unread = append(s.unread, source)
		}
		if err := source.problem(now); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", cmp.Or(need.Name, need.CertFile), err))
		}
	}
	for source, cancel := range unwanted {
		cancel()
		delete(s.renewing, source)
	}
	due := min(len(s.unread), filesPerSecond)
	for _, source := range s.unread[:due] {
		source.followFiles()
	}
	s.unread = s.unread[due:]
	return problems
}

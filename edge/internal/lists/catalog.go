package lists

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
)

// MaxLists is the most lists that a catalog holds.
const MaxLists = 64

// Refusal is an error in what was asked for or given, which therefore changed nothing.
type Refusal struct{ error }

// Refusef formats a [Refusal].
func Refusef(format string, args ...any) error { return Refusal{fmt.Errorf(format, args...)} }

// Config is what a Catalog works from.
type Config struct {
	// Dir holds the store, and is made when first needed.
	Dir string
	// MostBlocked and MostAllowed limit the entries of all block lists, and of all lists of each other kind.
	MostBlocked, MostAllowed int
	// Fetch is [Fetch], run where a server's bytes can do little harm.
	Fetch func(context.Context, Download) Fetched
	// OnChange puts Lists in force. Calls do not overlap.
	OnChange func() error
	// OnProblem hears what is wrong with a subject, or nil once nothing is.
	OnProblem func(subject string, err error)
	Logger    *slog.Logger
}

// Catalog is safe for concurrent use.
type Catalog struct {
	cfg   Config
	store store
	// changing lets one change at a time reach the disk and the kernel. Readers do not wait for it.
	changing sync.Mutex

	mu       sync.Mutex
	lists    map[string]*List
	problems map[string]error
}

// New returns an empty catalog.
func New(cfg Config) *Catalog {
	return &Catalog{cfg: cfg, store: store(cfg.Dir), lists: map[string]*List{}, problems: map[string]error{}}
}

// Open loads the stored lists, and brings the configured ones up to date. A
// configured file that is refused is an error only if there is no earlier copy.
// It does not call OnChange.
func (c *Catalog) Open(now time.Time, configured []*List) error {
	stored, damage, err := c.store.load()
	if err != nil {
		return err
	}
	c.cfg.OnProblem("damaged lists", damage)
	for _, l := range stored {
		c.lists[l.Name] = l
	}
	next, err := c.readConfigured(now, configured, true)
	if err != nil {
		return err
	}
	c.setConfigured(next)
	return nil
}

// Lists returns every list, by name.
func (c *Catalog) Lists() []*List {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.SortedFunc(maps.Values(c.lists), func(a, b *List) int { return strings.Compare(a.Name, b.Name) })
}

// Problem says why a list's source was last refused, unless it has been read since.
func (c *Catalog) Problem(name string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.problems[name]
}

func (c *Catalog) get(name string) *List {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lists[name]
}

// set with a nil list removes it.
func (c *Catalog) set(name string, l *List, problem error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lists[name], c.problems[name] = l, problem; l == nil {
		delete(c.lists, name)
		delete(c.problems, name)
		c.cfg.OnProblem("copy of "+name, nil)
	}
	switch {
	case problem == nil:
	case l.Updated.IsZero():
		problem = fmt.Errorf("list %s: %w; it has no copy yet", name, problem)
	default:
		problem = fmt.Errorf("list %s: %w; its last good copy stays in force", name, problem)
	}
	c.cfg.OnProblem("list "+name, problem)
}

func (c *Catalog) most(kind Kind) int {
	if kind == Block {
		return c.cfg.MostBlocked
	}
	return c.cfg.MostAllowed
}

// limitKey names the setting behind most, if there is one.
func limitKey(kind Kind) string {
	if kind == Block {
		return ""
	}
	return " (host.list_entries)"
}

// Change is a list, and the entries that it had before.
type Change struct {
	*List
	Before *cidr.Set
	// Unfollowed, if set, says why a file was only copied.
	Unfollowed error
}

// Import adds or replaces a list, with what its URL gives or else with data. Its
// file is followed only if this process finds the same data there: whoever sent
// it may have other rights, or see other files.
func (c *Catalog) Import(ctx context.Context, spec Spec, data []byte) (change Change, err error) {
	if err := spec.validate(); err != nil {
		return change, Refusal{err}
	}
	var next *List
	if spec.URL != "" {
		spec.File = ""
		next, err = c.download(ctx, spec, stamp{})
	} else {
		next, err = c.parse(time.Now(), spec, data, stamp{})
	}
	if err != nil {
		return change, Refusal{err}
	}
	if spec.File != "" {
		if next.Stamp, change.Unfollowed = findCopy(spec.File, data); change.Unfollowed != nil {
			next.File = ""
		}
	}
	c.changing.Lock()
	defer c.changing.Unlock()
	change.List, change.Before = next, cidr.SetOf()
	if old := c.get(spec.Name); old != nil {
		if change.Before = old.Set; old.Kind != spec.Kind {
			return change, Refusal{fmt.Errorf("%s is a list of the kind %s: say --as %[2]s, or remove it first", old.Name, old.Kind)}
		}
	}
	if err := c.admit(next); err != nil {
		return change, err
	}
	return change, c.cfg.OnChange()
}

func findCopy(path string, data []byte) (stamp, error) {
	found, version, err := readFile(path)
	if err == nil && !bytes.Equal(found, data) {
		return stamp{}, fmt.Errorf("it sees other contents in %s", path)
	}
	return version, err
}

// admit checks a list against the one that it replaces and the limits, stores it, and enters it.
func (c *Catalog) admit(next *List) error {
	// Lists that are on their way out must not take the room of their successors.
	others := slices.DeleteFunc(c.Lists(), func(l *List) bool { return l.Name == next.Name || slices.Contains(l.Awaits, next.Name) })
	if err := errors.Join(checkEmptied(c.get(next.Name), next), c.checkRoom(append(others, next))); err != nil {
		return Refusal{err}
	}
	if err := c.store.save(next); err != nil {
		return fmt.Errorf("the list cannot be stored: %w", err)
	}
	c.set(next.Name, next, nil)
	c.cfg.OnProblem("copy of "+next.Name, nil)
	return nil
}

func checkEmptied(old, next *List) error {
	if old == nil || next.AllowEmpty || next.Set.Len() > 0 || next.Skipped > 0 {
		return nil
	}
	had, remedy := old.Set.Running(next.Updated), "import it with --allow-empty"
	if had == 0 {
		return nil
	}
	if next.Configured {
		remedy = "set lists.allow_empty"
	}
	return fmt.Errorf("line 1: it is suddenly empty, where it had %d entries (if that is right, %s)", had, remedy)
}

func (c *Catalog) checkRoom(lists []*List) error {
	if len(lists) > MaxLists {
		return fmt.Errorf("there would be more than %d lists", MaxLists)
	}
	return c.checkEntries(lists)
}

func (c *Catalog) checkEntries(lists []*List) error {
	entries := map[Kind]int{}
	for _, l := range lists {
		if entries[l.Kind] += l.Set.Len(); entries[l.Kind] > c.most(l.Kind) {
			return fmt.Errorf("the %s lists together would have more than %d entries%s", l.Kind, c.most(l.Kind), limitKey(l.Kind))
		}
	}
	return nil
}

// Remove deletes an imported list, and returns it.
func (c *Catalog) Remove(name string) (*List, error) {
	c.changing.Lock()
	defer c.changing.Unlock()
	l := c.get(name)
	if l == nil {
		return nil, Refusal{fmt.Errorf("there is no list called %.70q", name)}
	}
	if l.Configured {
		return nil, Refusal{fmt.Errorf("%s comes from the configuration: take it out there, and reload", name)}
	}
	if err := c.store.remove(name); err != nil {
		return nil, err
	}
	c.set(name, nil, nil)
	return l, c.cfg.OnChange()
}

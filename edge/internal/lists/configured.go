package lists

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
)

// Prepare reads the files of a configuration's lists, which come with a Set only
// if they are inline. It returns the step that puts them in place of the configured ones.
func (c *Catalog) Prepare(now time.Time, configured []*List) (apply func() error, err error) {
	next, err := c.readConfigured(now, configured, false)
	return func() error {
		c.changing.Lock()
		defer c.changing.Unlock()
		c.setConfigured(next)
		return c.cfg.OnChange()
	}, err
}

func (c *Catalog) readConfigured(now time.Time, configured []*List, keepLastGood bool) (next []*List, err error) {
	for _, wanted := range configured {
		l, failure := c.readOne(now, wanted, keepLastGood)
		next, err = append(next, l), errors.Join(err, failure)
	}
	if err != nil {
		return nil, err
	}
	imported := slices.DeleteFunc(c.Lists(), func(l *List) bool { return l.Configured })
	return next, c.checkRoom(append(imported, next...))
}

func (c *Catalog) readOne(now time.Time, wanted *List, keepLastGood bool) (*List, error) {
	if err := wanted.validate(); err != nil {
		return nil, err
	}
	if wanted.Inline() {
		return wanted, nil
	}
	l := &List{Spec: wanted.Spec, Set: cidr.SetOf()}
	if old := c.get(l.Name); old != nil && old.File == l.File && old.URL == l.URL {
		*l = *old
		l.Spec, l.Awaits = wanted.Spec, nil
	}
	if l.File == "" {
		return l, nil
	}
	// Reading an unchanged file again would start its timeouts again.
	if version, err := statFile(l.File); err == nil && version == l.Stamp {
		return l, nil
	}
	fresh, err := c.readFollowed(now, l)
	if err == nil {
		if err = checkEmptied(l, fresh); err == nil {
			return fresh, nil
		}
		err = fmt.Errorf("%s: %w", l.File, err)
	}
	if keepLastGood && !l.Updated.IsZero() {
		return l, nil // The first poll meets the same fault, and reports it.
	}
	return nil, err
}

// setConfigured holds even if the store fails, since the configuration can be read again.
func (c *Catalog) setConfigured(next []*List) {
	var failures error
	next = append(next, c.outgoing(next)...)
	for _, old := range c.Lists() {
		if old.Configured && !slices.ContainsFunc(next, func(l *List) bool { return l.Name == old.Name }) {
			failures = errors.Join(failures, c.store.remove(old.Name))
			c.set(old.Name, nil, nil)
		}
	}
	for _, l := range next {
		old := c.get(l.Name)
		if old != nil && old.Spec == l.Spec && old.Set == l.Set && slices.Equal(old.Awaits, l.Awaits) {
			continue
		}
		if l.stored() {
			failures = errors.Join(failures, c.store.save(l))
		}
		c.set(l.Name, l, nil)
	}
	if failures = errors.Join(failures, c.removeRelieved()); failures != nil {
		failures = fmt.Errorf("the configured lists are in force, but their copies are not stored: %w", failures)
	}
	c.cfg.OnProblem("storing lists", failures)
}

// outgoing returns the lists that next leaves out but that must stay for now, because
// a new URL of their kind has yet to answer. Otherwise changing a URL would leave a gap.
func (c *Catalog) outgoing(next []*List) (staying []*List) {
	for _, old := range c.Lists() {
		if !old.Configured || !old.stored() || slices.ContainsFunc(next, func(l *List) bool { return l.Name == old.Name }) {
			continue
		}
		kept := *old
		kept.Awaits = nil
		for _, l := range next {
			if l.Kind == old.Kind && l.Updated.IsZero() && (c.get(l.Name) == nil || slices.Contains(old.Awaits, l.Name)) {
				kept.Awaits = append(kept.Awaits, l.Name)
			}
		}
		if kept.Awaits != nil {
			staying = append(staying, &kept)
		}
	}
	return staying
}

// removeRelieved removes the outgoing lists whose successors have all arrived, or need their room.
func (c *Catalog) removeRelieved() (failures error) {
	for _, l := range c.Lists() {
		if l.Awaits == nil {
			continue
		}
		waiting := slices.ContainsFunc(l.Awaits, func(name string) bool {
			successor := c.get(name)
			return successor != nil && successor.Updated.IsZero()
		})
		if !waiting || c.checkEntries(c.Lists()) != nil {
			failures = errors.Join(failures, c.store.remove(l.Name))
			c.set(l.Name, nil, nil)
		}
	}
	return failures
}

package nft

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/internal/layer"
)

const (
	// chunk keeps a message under 64 KiB, past which elements are silently lost.
	chunk = 1000
	// tick is the coarsest kernel clock. The kernel rounds a timeout down to
	// whole ticks, and takes zero for permanent.
	tick = 10 * time.Millisecond
	// rewriteAttempts allows for an element that expires in mid-transaction.
	rewriteAttempts = 3
)

// shape is a family and a prefix length.
type shape struct {
	addrBits, bits int
	fixed          bool
}

func shapeOf(p netip.Prefix) shape { return shape{addrBits: p.Addr().BitLen(), bits: p.Bits()} }

// batch sorts entries by shape. Those of a long list come in runs of one shape.
func batch(entries []layer.Entry) map[shape][]element {
	batches, now := map[shape][]element{}, time.Now()
	for len(entries) > 0 {
		s := shapeOf(entries[0].Prefix)
		run := slices.IndexFunc(entries, func(e layer.Entry) bool { return shapeOf(e.Prefix) != s })
		if run < 0 {
			run = len(entries)
		}
		elements := slices.Grow(batches[s], run)
		for _, e := range entries[:run] {
			var timeout time.Duration
			if !e.Expires.IsZero() {
				timeout = max(e.Expires.Add(tick).Sub(now), 2*tick)
			}
			elements = append(elements, element{e.Prefix.Addr(), timeout})
		}
		batches[s], entries = elements, entries[run:]
	}
	return batches
}

// list is the bans or the allow list, in one hash set per shape in use. Unlike
// in an interval set, entries may overlap, and adding one takes constant time.
type list struct {
	conn       *conn
	monitor    *monitor
	name       string
	generation int
	verdict    clause
	// addRule is the way that a later set's rule joins the source chain.
	addRule func(*nftables.Rule) *nftables.Rule
	sets    map[shape]*nftables.Set
	// room is how many more addresses the fixed set may be given.
	room int
}

func (l *list) newSet(s shape) *nftables.Set {
	version, key := 6, nftables.TypeIP6Addr
	if s.addrBits == 32 {
		version, key = 4, nftables.TypeIPAddr
	}
	name := fmt.Sprintf("%s_v%d_%d", l.name, version, s.bits)
	if s.fixed {
		set := newSet(name+"_fixed", l.generation, key)
		set.Size = uint32(l.room + chunk) // deleting adds a chunk first
		return set
	}
	set := newSet(name, l.generation, key)
	set.HasTimeout = true
	return set
}

func newSet(name string, generation int, key nftables.SetDatatype) *nftables.Set {
	// With no ID, the library would take one from an unguarded global.
	return &nftables.Set{Table: table, ID: 1, Name: name + generationSuffix(generation), KeyType: key}
}

func generationSuffix(generation int) string { return fmt.Sprintf("_g%d", generation) }

// load fills new sets, which no rule uses yet.
func (l *list) load(parts iter.Seq[[]layer.Entry]) error {
	l.sets = map[shape]*nftables.Set{}
	create := func(s shape) error {
		l.sets[s] = l.newSet(s)
		return l.conn.createSet(l.sets[s], nil)
	}
	if l.room > 0 {
		if err := create(fixedHosts4); err != nil {
			return err
		}
	}
	for part := range parts {
		if err := l.write(l.fix(batch(part)), create, l.fill); err != nil {
			return err
		}
	}
	return nil
}

func (c *conn) createSet(set *nftables.Set, elements []nftables.SetElement) error {
	if err := errors.Join(c.AddSet(set, nil), c.commit()); err != nil {
		return fmt.Errorf("create set %s: %w", set.Name, err)
	}
	for part := range slices.Chunk(elements, chunk) {
		if err := errors.Join(c.SetAddElements(set, part), c.commit()); err != nil {
			return fmt.Errorf("fill set %s: %w", set.Name, err)
		}
	}
	return nil
}

func (l *list) fill(set *nftables.Set, elements []element) error {
	for part := range slices.Chunk(elements, chunk) {
		if err := l.transact(set, part, adding); err != nil {
			return fmt.Errorf("fill set %s: %w", set.Name, err)
		}
	}
	return nil
}

func (l *list) transact(set *nftables.Set, elements []element, steps ...step) error {
	transact := func() error { return l.conn.transact(set, elements, steps...) }
	if len(elements) < chunk {
		return transact()
	}
	return l.monitor.withoutEvents(l.conn, transact)
}

// rules returns each set's rule, longest prefixes first: most bans are of one address.
func (l *list) rules() (rules []*nftables.Rule) {
	order := func(a, b shape) int {
		return cmp.Or(a.addrBits-b.addrBits, b.bits-a.bits, cmp.Compare(l.sets[a].Name, l.sets[b].Name))
	}
	for _, s := range slices.SortedFunc(maps.Keys(l.sets), order) {
		rules = append(rules, sourceRule(s, l.sets[s], l.verdict))
	}
	return rules
}

func (l *list) add(entries []layer.Entry) error {
	return l.write(l.fix(batch(entries)), l.open, l.fill)
}

func (l *list) put(entries []layer.Entry) error {
	batches := batch(entries)
	err := l.write(batches, l.open, func(set *nftables.Set, elements []element) error {
		return l.rewrite(set, elements, adding, deleting, adding)
	})
	if err != nil {
		return err
	}
	return l.unfix(batches[hosts4])
}

func (l *list) write(batches map[shape][]element, create func(shape) error, into func(*nftables.Set, []element) error) error {
	for s, elements := range batches {
		if l.sets[s] == nil {
			if err := create(s); err != nil {
				return err
			}
		}
		if err := into(l.sets[s], elements); err != nil {
			return err
		}
	}
	return nil
}

// open creates a set with its rule.
func (l *list) open(s shape) error {
	set := l.newSet(s)
	if err := l.conn.createSet(set, nil); err != nil {
		return err
	}
	l.addRule(sourceRule(s, set, l.verdict))
	if err := l.conn.commit(); err != nil {
		return fmt.Errorf("add the rule for set %s: %w", set.Name, err)
	}
	l.sets[s] = set
	return nil
}

func (l *list) remove(prefixes []netip.Prefix) error {
	batches := batch(layer.Entries(prefixes))
	for s, elements := range batches {
		if set := l.sets[s]; set != nil {
			if err := l.rewrite(set, elements, adding, deleting); err != nil {
				return err
			}
		}
	}
	return l.unfix(batches[hosts4])
}

// rewrite deletes elements and, to keep them, adds them again in the same
// transaction: adding alone does not reliably change a timeout. Deleting a
// missing element is an error, so each is added first.
func (l *list) rewrite(set *nftables.Set, elements []element, steps ...step) (err error) {
	for part := range slices.Chunk(elements, chunk) {
		for range rewriteAttempts {
			if err = l.transact(set, part, steps...); !errors.Is(err, unix.ENOENT) {
				break
			}
		}
		if err != nil {
			return fmt.Errorf("write to set %s: %w", set.Name, err)
		}
	}
	return nil
}

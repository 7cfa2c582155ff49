// Package nft writes the ban table to an nftables table of its own.
package nft

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/internal/layer"
)

// Backend is the nftables layer. Sync must be its first call.
type Backend struct {
	// Slots are written by each Sync, Restore and Resume.
	Slots    Slots
	slotSets []*nftables.Set
	slotsErr error

	conn          *conn
	monitor       *monitor
	bans, allowed *list
	// allowedNow holds every prefix that may be in the allowed sets.
	allowedNow map[netip.Prefix]bool
	// allowList is the latest, which may be newer than the state of a long Sync.
	allowList []layer.Entry
	// generation is the latest that sets were named after.
	generation int
}

// Open connects to nftables in the caller's network namespace, and changes nothing.
func Open(slots Slots) (*Backend, error) {
	c, err := dial()
	if err != nil {
		return nil, err
	}
	b := &Backend{conn: c, Slots: slots}
	if _, err = c.ListTablesOfFamily(table.Family); err != nil {
		return nil, errors.Join(fmt.Errorf("nftables is not available: %w", err), c.Close())
	}
	if b.monitor, err = newMonitor(c.socket.PID()); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return b, nil
}

// Sync fills a new generation of sets beside the old, points the rules at them
// in one transaction, and then deletes the old.
func (b *Backend) Sync(state layer.State) error {
	return b.renew(state, func(generation int, _ []*nftables.Set) (*list, error) {
		bans := b.newBans(generation)
		bans.room = roomFor(state.Bans)
		if err := bans.load(state.Batches()); err != nil {
			return nil, err
		}
		put, remove := state.Changes()
		if err := errors.Join(bans.remove(remove), bans.put(put)); err != nil {
			return nil, err
		}
		return bans, nil
	})
}

func (b *Backend) newBans(generation int) *list {
	return &list{
		conn: b.conn, monitor: b.monitor, name: "banned", generation: generation, verdict: drop, addRule: b.conn.AddRule,
		sets: map[shape]*nftables.Set{},
	}
}

// Restore implements [layer.Backend].
func (b *Backend) Restore(state layer.State) error {
	return b.renew(state, func(_ int, existing []*nftables.Set) (*list, error) {
		maps.DeleteFunc(b.bans.sets, func(_ shape, set *nftables.Set) bool { return !hasSet(existing, set.Name) })
		b.bans.room = 0 // the fixed set may be among the lost
		return b.bans, nil
	})
}

// renew writes the table afresh around the sets of bans that its argument provides.
func (b *Backend) renew(state layer.State, provide func(generation int, existing []*nftables.Set) (*list, error)) error {
	_ = b.monitor.changes() // all of them are about to be undone
	b.conn.AddTable(table)
	b.conn.AddObj(dropCounter)
	if err := b.conn.commit(); err != nil {
		return fmt.Errorf("create %s: %w", description, err)
	}
	existing, err := b.conn.GetSets(table)
	if err != nil {
		return fmt.Errorf("list sets: %w", err)
	}
	generation := b.generation + 1
	inGeneration := func(set *nftables.Set) bool { return strings.HasSuffix(set.Name, generationSuffix(generation)) }
	for slices.ContainsFunc(existing, inGeneration) {
		generation++
	}
	b.generation, b.allowList = generation, state.Allowed
	bans, err := provide(generation, existing)
	if err == nil {
		err = b.install(state, bans, generation)
	}
	if err != nil {
		return errors.Join(err, b.deleteSets(inGeneration))
	}
	kept := slices.AppendSeq(slices.Clone(b.slotSets), maps.Values(bans.sets))
	return b.deleteSets(func(set *nftables.Set) bool { return !inGeneration(set) && !hasSet(kept, set.Name) })
}

func hasSet(sets []*nftables.Set, name string) bool {
	return slices.ContainsFunc(sets, func(set *nftables.Set) bool { return set.Name == name })
}

func (b *Backend) install(state layer.State, bans *list, generation int) error {
	allowed := &list{conn: b.conn, monitor: b.monitor, name: "allowed", generation: generation, verdict: accept, addRule: b.conn.InsertRule}
	ports := newSet("ports", generation, nftables.TypeInetService)
	var portElements []nftables.SetElement
	for _, port := range layer.NamedPorts(state.Scope) {
		portElements = append(portElements, nftables.SetElement{Key: binaryutil.BigEndian.PutUint16(port)})
	}
	if err := b.conn.createSet(ports, portElements); err != nil {
		return err
	}
	if err := allowed.load(slices.Chunk(b.allowList, chunk)); err != nil {
		return err
	}
	slotSets, err := b.withSlots(func(slots *slotRules) error {
		return b.replaceRules(append(slots.chains, scopeChain, sourceChain), slices.Concat(allowed.rules(), bans.rules(), scopeRules(state, ports), slots.rules))
	})
	if err != nil {
		return err
	}
	b.bans, b.allowed, b.allowedNow, b.slotSets = bans, allowed, prefixesOf(b.allowList), slotSets
	return nil
}

// replaceRules keeps the hooked chain if it can: a packet could slip between
// an old hook and a new one.
func (b *Backend) replaceRules(wanted []*nftables.Chain, rules []*nftables.Rule) error {
	chains, err := b.conn.ListChainsOfTableFamily(table.Family)
	if err != nil {
		return fmt.Errorf("list chains: %w", err)
	}
	b.conn.FlushTable(table)
	for _, chain := range chains {
		if chain.Table.Name == table.Name && !slices.ContainsFunc(wanted, func(w *nftables.Chain) bool { return sameChain(chain, w) }) {
			b.conn.DelChain(chain)
		}
	}
	for _, chain := range wanted {
		b.conn.AddChain(chain)
	}
	for _, r := range rules {
		b.conn.AddRule(r)
	}
	if err := b.conn.commit(); err != nil {
		return fmt.Errorf("replace the rules: %w", err)
	}
	return nil
}

func sameChain(a, b *nftables.Chain) bool {
	if a.Name != b.Name || a.Type != b.Type {
		return false
	}
	return a.Type == "" || *a.Hooknum == *b.Hooknum && *a.Priority == *b.Priority
}

func (b *Backend) deleteSets(unwanted func(*nftables.Set) bool) error {
	sets, err := b.conn.GetSets(table)
	if err != nil {
		return fmt.Errorf("list sets: %w", err)
	}
	for _, set := range sets {
		if unwanted(set) {
			b.conn.DelSet(set)
		}
	}
	if err := b.conn.commit(); err != nil {
		return fmt.Errorf("delete unused sets: %w", err)
	}
	return nil
}

// Put implements [layer.Backend].
func (b *Backend) Put(bans []layer.Entry) error { return b.bans.put(bans) }

// Add implements [layer.Adder].
func (b *Backend) Add(bans []layer.Entry) error { return b.bans.add(bans) }

// Delete implements [layer.Backend].
func (b *Backend) Delete(prefixes []netip.Prefix) error { return b.bans.remove(prefixes) }

// SetAllowed adds before it removes, so that nobody who stays allowed is dropped meanwhile.
func (b *Backend) SetAllowed(allowed []layer.Entry) error {
	wanted := prefixesOf(allowed)
	var unwanted []netip.Prefix
	for prefix := range b.allowedNow {
		if !wanted[prefix] {
			unwanted = append(unwanted, prefix)
		}
	}
	b.allowedNow, b.allowList = wanted, allowed
	return errors.Join(b.allowed.put(allowed), b.allowed.remove(unwanted))
}

func prefixesOf(entries []layer.Entry) map[netip.Prefix]bool {
	prefixes := make(map[netip.Prefix]bool, len(entries))
	for _, e := range entries {
		prefixes[e.Prefix] = true
	}
	return prefixes
}

// Check reports, once, any change that another program made to the table.
func (b *Backend) Check() error { return b.monitor.changes() }

// Stats implements [layer.Backend].
func (b *Backend) Stats() (layer.Stats, error) {
	object, err := b.conn.GetObject(dropCounter)
	if err != nil {
		return layer.Stats{}, fmt.Errorf("read the drop counter: %w", err)
	}
	counter, ok := object.(*nftables.CounterObj)
	if !ok {
		return layer.Stats{}, fmt.Errorf("read the drop counter: got %T", object)
	}
	return layer.Stats{Detail: description + " (prerouting)", DroppedPackets: counter.Packets, DroppedBytes: counter.Bytes}, nil
}

// Close implements [layer.Backend].
func (b *Backend) Close() error {
	return errors.Join(b.monitor.events.Close(), b.conn.Close())
}

// Cleanup deletes the table, if there is one.
func Cleanup() (removed []string, err error) {
	c, err := dial()
	if err != nil {
		return nil, err
	}
	defer c.Close()
	if _, err := c.ListTableOfFamily(table.Name, table.Family); errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EINVAL) {
		return nil, nil // no table, or no nftables at all
	}
	c.DelTable(table)
	if err := c.commit(); err != nil {
		return nil, fmt.Errorf("delete %s: %w", description, err)
	}
	return []string{"nftables " + description}, nil
}

// Package nft mirrors the ban table into an nftables table of its own.
package nft

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/internal/mirror"
)

// Mirror is the nftables layer. Sync must be its first call.
type Mirror struct {
	conn          *conn
	watch         *watch
	bans, allowed *list
	// allowedNow holds every prefix that may be in the allowed sets.
	allowedNow map[netip.Prefix]bool
}

// Open connects to nftables in the caller's network namespace, and changes nothing.
func Open() (*Mirror, error) {
	c, err := dial()
	if err != nil {
		return nil, err
	}
	m := &Mirror{conn: c}
	if _, err = c.ListTablesOfFamily(table.Family); err != nil {
		return nil, errors.Join(fmt.Errorf("nftables is not available: %w", err), c.Close())
	}
	if m.watch, err = newWatch(c.socket.PID()); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return m, nil
}

// Sync fills a new generation of sets beside the old, turns the rules to them
// in one transaction, and then deletes the old.
func (m *Mirror) Sync(state mirror.State) error {
	_ = m.watch.changes() // all of them are about to be undone
	m.conn.AddTable(table)
	m.conn.AddObj(dropCounter)
	if err := m.conn.commit(); err != nil {
		return fmt.Errorf("create %s: %w", description, err)
	}
	old, err := m.conn.GetSets(table)
	if err != nil {
		return fmt.Errorf("list sets: %w", err)
	}
	generation := 1
	inGeneration := func(set *nftables.Set) bool { return strings.HasSuffix(set.Name, generationSuffix(generation)) }
	for slices.ContainsFunc(old, inGeneration) {
		generation++
	}
	if err := m.install(state, generation); err != nil {
		return errors.Join(err, m.deleteSets(inGeneration))
	}
	return m.deleteSets(func(set *nftables.Set) bool { return !inGeneration(set) })
}

func (m *Mirror) install(state mirror.State, generation int) error {
	allowed := &list{conn: m.conn, watch: m.watch, name: "allowed", generation: generation, verdict: accept, addRule: m.conn.InsertRule}
	bans := &list{conn: m.conn, watch: m.watch, name: "banned", generation: generation, verdict: drop, addRule: m.conn.AddRule}
	ports := newSet("ports", generation, nftables.TypeInetService)
	var portElements []nftables.SetElement
	for _, port := range state.Scope.NamedPorts() {
		portElements = append(portElements, nftables.SetElement{Key: binaryutil.BigEndian.PutUint16(port)})
	}
	if err := m.conn.createSet(ports, portElements); err != nil {
		return err
	}
	if err := allowed.load(state.Allowed); err != nil {
		return err
	}
	if err := bans.load(state.Bans); err != nil {
		return err
	}
	if err := m.replaceRules(slices.Concat(allowed.rules(), bans.rules(), scopeRules(state.Scope, ports))); err != nil {
		return err
	}
	m.bans, m.allowed, m.allowedNow = bans, allowed, prefixesOf(state.Allowed)
	return nil
}

// replaceRules keeps the hooked chain if it can: a packet could slip between
// an old hook and a new one.
func (m *Mirror) replaceRules(rules []*nftables.Rule) error {
	chains, err := m.conn.ListChainsOfTableFamily(table.Family)
	if err != nil {
		return fmt.Errorf("list chains: %w", err)
	}
	m.conn.FlushTable(table)
	for _, chain := range chains {
		if chain.Table.Name == table.Name && !sameChain(chain, scopeChain) && !sameChain(chain, sourceChain) {
			m.conn.DelChain(chain)
		}
	}
	m.conn.AddChain(scopeChain)
	m.conn.AddChain(sourceChain)
	for _, r := range rules {
		m.conn.AddRule(r)
	}
	if err := m.conn.commit(); err != nil {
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

func (m *Mirror) deleteSets(unwanted func(*nftables.Set) bool) error {
	sets, err := m.conn.GetSets(table)
	if err != nil {
		return fmt.Errorf("list sets: %w", err)
	}
	for _, set := range sets {
		if unwanted(set) {
			m.conn.DelSet(set)
		}
	}
	if err := m.conn.commit(); err != nil {
		return fmt.Errorf("delete unused sets: %w", err)
	}
	return nil
}

// Put implements [mirror.Mirror].
func (m *Mirror) Put(bans []mirror.Entry) error { return m.bans.put(bans) }

// Add implements [mirror.Adder].
func (m *Mirror) Add(bans []mirror.Entry) error { return m.bans.add(bans) }

// Delete implements [mirror.Mirror].
func (m *Mirror) Delete(prefixes []netip.Prefix) error { return m.bans.remove(prefixes) }

// SetAllowed adds before it removes, so that nobody who stays allowed is dropped meanwhile.
func (m *Mirror) SetAllowed(allowed []mirror.Entry) error {
	wanted := prefixesOf(allowed)
	var unwanted []netip.Prefix
	for prefix := range m.allowedNow {
		if !wanted[prefix] {
			unwanted = append(unwanted, prefix)
		}
	}
	m.allowedNow = wanted
	return errors.Join(m.allowed.put(allowed), m.allowed.remove(unwanted))
}

func prefixesOf(entries []mirror.Entry) map[netip.Prefix]bool {
	prefixes := make(map[netip.Prefix]bool, len(entries))
	for _, e := range entries {
		prefixes[e.Prefix] = true
	}
	return prefixes
}

// Check reports, once, any change that another program made to the table.
func (m *Mirror) Check() error { return m.watch.changes() }

// Bans implements [mirror.Mirror].
func (m *Mirror) Bans() ([]mirror.Entry, error) { return m.bans.read() }

// Stats implements [mirror.Mirror].
func (m *Mirror) Stats() (mirror.Stats, error) {
	object, err := m.conn.GetObject(dropCounter)
	if err != nil {
		return mirror.Stats{}, fmt.Errorf("read the drop counter: %w", err)
	}
	counter, ok := object.(*nftables.CounterObj)
	if !ok {
		return mirror.Stats{}, fmt.Errorf("read the drop counter: got %T", object)
	}
	return mirror.Stats{Detail: description + " (prerouting)", DroppedPackets: counter.Packets, DroppedBytes: counter.Bytes}, nil
}

// Close implements [mirror.Mirror].
func (m *Mirror) Close() error {
	return errors.Join(m.watch.events.Close(), m.conn.Close())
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

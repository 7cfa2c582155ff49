package xdp

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
)

// attachments keeps the program on the interfaces that receive for a guarded address. Its maps are keyed by interface index.
//
// Attaching or detaching resets some cards, and the network manager then takes their
// addresses away for a while. So losing its address never takes the program off an interface.
type attachments struct {
	program   *ebpf.Program
	programID ebpf.ProgramID
	guarded   []netip.Addr
	pins      pinFolder
	namespace uint64
	host      *host

	links    map[int]link.Link
	failures map[int]attachFailure
	// notNative says why a link that this run made is in generic mode.
	notNative map[int]error
}

const (
	// The pause after a failed attempt to attach doubles between these bounds.
	firstRetry = time.Second
	lastRetry  = 10 * time.Minute
	// occupiedPoll is how often to see whether another program has left, which may cause no event.
	occupiedPoll = 10 * time.Second
)

// attachFailure is a failed attempt to attach.
type attachFailure struct {
	cause error
	pause time.Duration
	retry time.Time
}

// openAttachments takes over the pinned links, leaving their program running.
func openAttachments(program *ebpf.Program, guarded []netip.Addr, pins pinFolder, namespace uint64) (*attachments, error) {
	info, err := program.Info()
	if err != nil {
		return nil, fmt.Errorf("identify the XDP program: %w", err)
	}
	a := &attachments{
		program: program, guarded: slices.Clone(guarded), pins: pins, namespace: namespace,
		failures: map[int]attachFailure{}, notNative: map[int]error{},
	}
	a.programID, _ = info.ID()
	if a.host, err = openHost(); err != nil {
		return nil, err
	}
	if a.links, err = pins.links(); err == nil {
		err = a.host.list()
	}
	if err != nil {
		return nil, errors.Join(err, a.close())
	}
	return a, nil
}

// wanted returns, in order, the interfaces that should have the program: for each
// with a guarded address, the lowest beneath it that no other program occupies.
func (a *attachments) wanted() (wanted []*iface) {
	for _, i := range a.host.interfaces {
		if !slices.ContainsFunc(a.guarded, i.carries) {
			continue
		}
		for {
			parent := a.host.interfaces[i.parent]
			if parent == nil || parent.unsuitable != "" || a.isOccupied(parent) {
				break
			}
			i = parent
		}
		wanted = append(wanted, i)
	}
	slices.SortFunc(wanted, func(a, b *iface) int { return a.index - b.index })
	return slices.Compact(wanted)
}

func (a *attachments) isOccupied(i *iface) bool { return i.mode != "" && a.links[i.index] == nil }

// leaveUnguarded ends an earlier run's links where the settings have changed:
// every guarded address is present, and on other interfaces.
func (a *attachments) leaveUnguarded() (err error) {
	interfaces, wanted := slices.Collect(maps.Values(a.host.interfaces)), a.wanted()
	for _, addr := range a.guarded {
		if addr.Unmap().IsUnspecified() || !slices.ContainsFunc(interfaces, func(i *iface) bool { return i.carries(addr) }) {
			return nil
		}
	}
	for index := range a.links {
		if !slices.Contains(wanted, a.host.interfaces[index]) {
			err = errors.Join(err, a.release(index))
		}
	}
	return err
}

// repair undoes the damage that check reports, and gives every link this run's program.
func (a *attachments) repair() error {
	err := a.host.list()
	if err != nil {
		return err
	}
	for index := range a.links {
		if !a.isAttached(index) {
			err = errors.Join(err, a.release(index))
		}
	}
	err = errors.Join(err, a.attachMissing())
	for index, l := range a.links {
		if failure := errors.Join(l.Update(a.program), a.pins.pin(l, index)); failure != nil {
			err = errors.Join(err, fmt.Errorf("renew the XDP link of interface %d: %w", index, failure))
		}
	}
	return errors.Join(err, a.host.list())
}

// check follows interfaces as they come and go, which is no damage, and reports what others have done to our links.
func (a *attachments) check() error {
	if time.Since(a.host.listed) > occupiedPoll && slices.ContainsFunc(a.wanted(), a.isOccupied) {
		a.host.outdated = true
	}
	err := a.follow()
	if err == nil && a.damage() != nil {
		// An interface may have gone a moment ago.
		a.host.outdated = true
		if err = a.follow(); err == nil {
			err = a.damage()
		}
	}
	if errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil // The next check lists them again.
	}
	return err
}

func (a *attachments) follow() error {
	err := a.host.refresh()
	if err != nil {
		return err
	}
	for index := range a.links {
		if a.host.interfaces[index] == nil {
			err = errors.Join(err, a.release(index))
		}
	}
	return errors.Join(err, a.attachMissing())
}

func (a *attachments) damage() (err error) {
	for index := range a.links {
		switch i := a.host.interfaces[index]; {
		case !a.isAttached(index) || ebpf.ProgramID(i.program) != a.programID:
			err = errors.Join(err, fmt.Errorf("the XDP program of interface %d was detached or replaced", index))
		case a.pins.lacks(index):
			err = errors.Join(err, fmt.Errorf("the XDP link of %s has lost its pin", i.name))
		}
	}
	return err
}

// isAttached reports whether the program on the interface is there by our link.
// The index alone proves nothing: a link follows its device to another namespace.
func (a *attachments) isAttached(index int) bool {
	i := a.host.interfaces[index]
	info, err := a.links[index].Info()
	return i != nil && err == nil && info.XDP() != nil && int(info.XDP().Ifindex) == index && info.Program == ebpf.ProgramID(i.program)
}

func (a *attachments) attachMissing() (err error) {
	maps.DeleteFunc(a.failures, func(index int, _ attachFailure) bool {
		i := a.host.interfaces[index]
		return i == nil || i.mode != ""
	})
	tried := false
	// The second pass is for a bridge that has made way for its port.
	for _, i := range slices.Repeat(a.wanted(), 2) {
		if a.links[i.index] != nil || i.unsuitable != "" || i.mode != "" || time.Now().Before(a.failures[i.index].retry) {
			continue
		}
		err, tried = errors.Join(err, a.makeWayFor(i)), true
		if cause := a.attach(i.index); cause != nil {
			pause := min(max(2*a.failures[i.index].pause, firstRetry), lastRetry)
			a.failures[i.index] = attachFailure{cause, pause, time.Now().Add(pause)}
			continue
		}
		delete(a.failures, i.index)
		// A link that cannot be pinned stays attached, and is reported.
		err = errors.Join(err, a.pins.pin(a.links[i.index], i.index))
	}
	if !tried {
		return nil
	}
	return errors.Join(err, a.host.list())
}

// makeWayFor takes our program off the interfaces directly above, since the kernel
// attaches beneath none that has one. Leaving generic mode resets no card.
func (a *attachments) makeWayFor(lower *iface) (err error) {
	for index := range a.links {
		if upper := a.host.interfaces[index]; upper.mode == generic && (upper.parent == lower.index || lower.master == index) {
			err = errors.Join(err, a.release(index))
		}
	}
	return err
}

// attach cannot displace a program: the kernel refuses a link on an occupied hook.
func (a *attachments) attach(index int) error {
	// The kernel looks the index up in the namespace of the calling thread.
	if here, err := namespaceCookie(); err != nil {
		return err
	} else if here != a.namespace {
		return errors.New("called from another network namespace")
	}
	opts, mode := link.XDPOptions{Program: a.program, Interface: index, Flags: link.XDPDriverMode}, native
	l, notNative := link.AttachXDP(opts)
	if notNative != nil {
		opts.Flags, mode = link.XDPGenericMode, generic
		var err error
		if l, err = link.AttachXDP(opts); err != nil {
			return fmt.Errorf("native mode: %w, generic mode: %w", rootCause(notNative), rootCause(err))
		}
	}
	i := a.host.interfaces[index]
	a.links[index], a.notNative[index], i.mode, i.program = l, notNative, mode, uint32(a.programID)
	return nil
}

func (a *attachments) release(index int) error {
	l := a.links[index]
	if a.isAttached(index) {
		a.host.interfaces[index].mode = ""
	}
	delete(a.links, index)
	delete(a.notNative, index)
	if err := release(l); err != nil {
		return fmt.Errorf("detach from interface %d: %w", index, err)
	}
	return nil
}

func (a *attachments) close() error {
	return errors.Join(a.host.close(), closeAll(a.links))
}

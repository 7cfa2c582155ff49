package xdp

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// attachments keeps the program attached to the guarded interfaces, and to no others.
// Its maps are keyed by interface index.
type attachments struct {
	program   *ebpf.Program
	programID ebpf.ProgramID
	guarded   []netip.Addr
	pins      pinFolder
	namespace uint64
	routing   *netlink.Handle

	interfaces []iface // as last seen
	links      map[int]link.Link
	failures   map[int]attachFailure
}

// An attempt to attach can reset a network card, so the pause after a failed
// one doubles between these bounds.
const (
	firstRetry = time.Second
	lastRetry  = 10 * time.Minute
)

// attachFailure is a failed attempt to attach.
type attachFailure struct {
	cause error
	pause time.Duration
	retry time.Time
}

// openAttachments takes over the pinned links, leaving their program running, and
// attaches to the guarded interfaces that have none.
func openAttachments(program *ebpf.Program, guarded []netip.Addr, pins pinFolder, namespace uint64) (*attachments, error) {
	info, err := program.Info()
	if err != nil {
		return nil, fmt.Errorf("identify the XDP program: %w", err)
	}
	a := &attachments{program: program, guarded: slices.Clone(guarded), pins: pins, namespace: namespace, failures: map[int]attachFailure{}}
	a.programID, _ = info.ID()
	if a.routing, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
		return nil, fmt.Errorf("open a routing socket: %w", err)
	}
	if a.links, err = pins.links(); err == nil {
		err = a.attachMissing()
	}
	if err != nil {
		return nil, errors.Join(err, a.close())
	}
	return a, nil
}

// reconcile leaves exactly the guarded interfaces running our program.
func (a *attachments) reconcile() error {
	err := a.attachMissing()
	for index, l := range a.links {
		if !a.isWanted(index) {
			err = errors.Join(err, a.release(index))
		} else if failure := errors.Join(l.Update(a.program), a.pins.pin(l, index)); failure != nil {
			err = errors.Join(err, fmt.Errorf("renew the XDP link of interface %d: %w", index, failure))
		}
	}
	return errors.Join(err, a.listInterfaces())
}

func (a *attachments) attachMissing() error {
	if err := a.listInterfaces(); err != nil {
		return err
	}
	var err error
	for _, i := range a.interfaces {
		if a.links[i.index] != nil && !a.isAttached(i) {
			err = errors.Join(err, a.release(i.index))
		}
		if a.links[i.index] == nil && a.whySkipped(i) == "" {
			a.try(i.index)
		}
	}
	return errors.Join(err, a.listInterfaces())
}

func (a *attachments) try(index int) {
	cause := a.attach(index)
	if cause == nil {
		delete(a.failures, index)
		return
	}
	pause := min(max(2*a.failures[index].pause, firstRetry), lastRetry)
	a.failures[index] = attachFailure{cause, pause, time.Now().Add(pause)}
}

func (a *attachments) retryFailed() error {
	tried := false
	for index, r := range a.failures {
		if time.Now().After(r.retry) {
			a.try(index)
			tried = true
		}
	}
	if !tried {
		return nil
	}
	return a.listInterfaces()
}

// attach cannot displace a program: the kernel refuses a link on an occupied hook.
func (a *attachments) attach(index int) error {
	// The kernel looks the index up in the namespace of the calling thread.
	if here, err := namespaceCookie(); err != nil {
		return err
	} else if here != a.namespace {
		return errors.New("called from another network namespace")
	}
	opts := link.XDPOptions{Program: a.program, Interface: index, Flags: link.XDPDriverMode}
	l, err := link.AttachXDP(opts)
	if err != nil {
		opts.Flags = link.XDPGenericMode
		if l, err = link.AttachXDP(opts); err != nil {
			return err
		}
	}
	if err := a.pins.pin(l, index); err != nil {
		return errors.Join(fmt.Errorf("pin the link: %w", err), release(l))
	}
	a.links[index] = l
	return nil
}

func (a *attachments) release(index int) error {
	l := a.links[index]
	delete(a.links, index)
	if err := release(l); err != nil {
		return fmt.Errorf("detach from interface %d: %w", index, err)
	}
	return nil
}

// check retries failed attempts, and reports whatever reconcile would change.
func (a *attachments) check() error {
	err := a.listInterfaces()
	if err == nil {
		err = a.retryFailed()
	}
	if err != nil {
		return err
	}
	for index := range a.links {
		if !a.isWanted(index) {
			err = errors.Join(err, fmt.Errorf("interface %d is gone or no longer carries a guarded address", index))
		}
	}
	for _, i := range a.interfaces {
		switch {
		case a.links[i.index] == nil:
			if a.whySkipped(i) == "" {
				err = errors.Join(err, fmt.Errorf("%s carries a guarded address but no XDP program", i.name))
			}
		case !a.isAttached(i) || ebpf.ProgramID(i.program) != a.programID:
			err = errors.Join(err, fmt.Errorf("the XDP program of %s was detached or replaced", i.name))
		case a.pins.lacks(i.index):
			err = errors.Join(err, fmt.Errorf("the XDP link of %s has lost its pin", i.name))
		}
	}
	return err
}

func (a *attachments) listInterfaces() error {
	interfaces, err := guardedInterfaces(a.routing, a.guarded)
	if err != nil {
		return err
	}
	a.interfaces = interfaces
	maps.DeleteFunc(a.failures, func(index int, _ attachFailure) bool {
		return !slices.ContainsFunc(interfaces, func(i iface) bool { return i.index == index && i.mode == "" })
	})
	return nil
}

func (a *attachments) isWanted(index int) bool {
	return slices.ContainsFunc(a.interfaces, func(i iface) bool { return i.index == index && i.unsuitable == "" })
}

// isAttached reports whether the program on the interface is there by our link.
// The index alone proves nothing: a link follows its device to another namespace.
func (a *attachments) isAttached(i iface) bool {
	l := a.links[i.index]
	if l == nil {
		return false
	}
	info, err := l.Info()
	return err == nil && info.XDP() != nil && int(info.XDP().Ifindex) == i.index && info.Program == ebpf.ProgramID(i.program)
}

// whySkipped is empty if an interface without our link should be given one.
func (a *attachments) whySkipped(i iface) string {
	switch {
	case i.unsuitable != "":
		return i.unsuitable
	case i.mode != "":
		return fmt.Sprintf("it has another XDP program, id %d", i.program)
	case a.failures[i.index].cause != nil:
		return a.failures[i.index].cause.Error() + "; will try again"
	}
	return ""
}

func (a *attachments) isAttachedAnywhere() bool {
	return slices.ContainsFunc(a.interfaces, a.isAttached)
}

// describe says, for instance, "eth0 (native), wg0 (skipped: no Ethernet header)".
func (a *attachments) describe() string {
	if len(a.interfaces) == 0 {
		return fmt.Sprintf("no interface carries a guarded address %v", a.guarded)
	}
	var parts []string
	for _, i := range a.interfaces {
		state := "not attached"
		if a.isAttached(i) {
			state = i.mode
		} else if why := a.whySkipped(i); why != "" {
			state = "skipped: " + why
		}
		parts = append(parts, fmt.Sprintf("%s (%s)", i.name, state))
	}
	return strings.Join(parts, ", ")
}

func (a *attachments) close() error {
	a.routing.Close()
	return closeAll(a.links)
}

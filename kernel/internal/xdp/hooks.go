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

// hooks keeps the program attached to the guarded interfaces, and to no others.
// Its maps go by interface index.
type hooks struct {
	program   *ebpf.Program
	programID ebpf.ProgramID
	guarded   []netip.Addr
	pins      pinFolder
	namespace uint64
	routing   *netlink.Handle

	interfaces []iface // as last seen
	links      map[int]link.Link
	refusals   map[int]refusal
}

// An attempt to attach can reset a network card, so the pause after a failed
// one doubles between these bounds.
const (
	firstRetry = time.Second
	lastRetry  = 10 * time.Minute
)

// refusal is a failed attempt to attach.
type refusal struct {
	cause error
	pause time.Duration
	retry time.Time
}

// openHooks takes over the pinned links, leaving their program running, and
// attaches to the guarded interfaces that have none.
func openHooks(program *ebpf.Program, guarded []netip.Addr, pins pinFolder, namespace uint64) (*hooks, error) {
	info, err := program.Info()
	if err != nil {
		return nil, fmt.Errorf("identify the XDP program: %w", err)
	}
	h := &hooks{program: program, guarded: slices.Clone(guarded), pins: pins, namespace: namespace, refusals: map[int]refusal{}}
	h.programID, _ = info.ID()
	if h.routing, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
		return nil, fmt.Errorf("open a routing socket: %w", err)
	}
	if h.links, err = pins.links(); err == nil {
		err = h.attachMissing()
	}
	if err != nil {
		return nil, errors.Join(err, h.close())
	}
	return h, nil
}

// reconcile leaves exactly the guarded interfaces running our program.
func (h *hooks) reconcile() error {
	err := h.attachMissing()
	for index, l := range h.links {
		if !h.isWanted(index) {
			err = errors.Join(err, h.release(index))
		} else if failure := errors.Join(l.Update(h.program), h.pins.pin(l, index)); failure != nil {
			err = errors.Join(err, fmt.Errorf("renew the XDP link of interface %d: %w", index, failure))
		}
	}
	return errors.Join(err, h.survey())
}

func (h *hooks) attachMissing() error {
	if err := h.survey(); err != nil {
		return err
	}
	var err error
	for _, i := range h.interfaces {
		if h.links[i.index] != nil && !h.isAttached(i) {
			err = errors.Join(err, h.release(i.index))
		}
		if h.links[i.index] == nil && h.whySkipped(i) == "" {
			h.try(i.index)
		}
	}
	return errors.Join(err, h.survey())
}

func (h *hooks) try(index int) {
	cause := h.attach(index)
	if cause == nil {
		delete(h.refusals, index)
		return
	}
	pause := min(max(2*h.refusals[index].pause, firstRetry), lastRetry)
	h.refusals[index] = refusal{cause, pause, time.Now().Add(pause)}
}

func (h *hooks) retryRefused() error {
	tried := false
	for index, r := range h.refusals {
		if time.Now().After(r.retry) {
			h.try(index)
			tried = true
		}
	}
	if !tried {
		return nil
	}
	return h.survey()
}

// attach cannot displace a program: the kernel refuses a link on an occupied hook.
func (h *hooks) attach(index int) error {
	// The kernel looks the index up in the namespace of the calling thread.
	if here, err := namespaceCookie(); err != nil {
		return err
	} else if here != h.namespace {
		return errors.New("called from another network namespace")
	}
	opts := link.XDPOptions{Program: h.program, Interface: index, Flags: link.XDPDriverMode}
	l, err := link.AttachXDP(opts)
	if err != nil {
		opts.Flags = link.XDPGenericMode
		if l, err = link.AttachXDP(opts); err != nil {
			return err
		}
	}
	if err := h.pins.pin(l, index); err != nil {
		return errors.Join(fmt.Errorf("pin the link: %w", err), release(l))
	}
	h.links[index] = l
	return nil
}

func (h *hooks) release(index int) error {
	l := h.links[index]
	delete(h.links, index)
	if err := release(l); err != nil {
		return fmt.Errorf("detach from interface %d: %w", index, err)
	}
	return nil
}

// check retries failed attempts, and reports whatever reconcile would change.
func (h *hooks) check() error {
	err := h.survey()
	if err == nil {
		err = h.retryRefused()
	}
	if err != nil {
		return err
	}
	for index := range h.links {
		if !h.isWanted(index) {
			err = errors.Join(err, fmt.Errorf("interface %d is gone or no longer carries a guarded address", index))
		}
	}
	for _, i := range h.interfaces {
		switch {
		case h.links[i.index] == nil:
			if h.whySkipped(i) == "" {
				err = errors.Join(err, fmt.Errorf("%s carries a guarded address but no XDP program", i.name))
			}
		case !h.isAttached(i) || ebpf.ProgramID(i.program) != h.programID:
			err = errors.Join(err, fmt.Errorf("the XDP program of %s was detached or replaced", i.name))
		case h.pins.lacks(i.index):
			err = errors.Join(err, fmt.Errorf("the XDP link of %s has lost its pin", i.name))
		}
	}
	return err
}

func (h *hooks) survey() error {
	interfaces, err := guardedInterfaces(h.routing, h.guarded)
	if err != nil {
		return err
	}
	h.interfaces = interfaces
	maps.DeleteFunc(h.refusals, func(index int, _ refusal) bool {
		return !slices.ContainsFunc(interfaces, func(i iface) bool { return i.index == index && i.mode == "" })
	})
	return nil
}

func (h *hooks) isWanted(index int) bool {
	return slices.ContainsFunc(h.interfaces, func(i iface) bool { return i.index == index && i.unfit == "" })
}

// isAttached reports whether the program on the interface is there by our link.
// The index alone proves nothing: a link follows its device to another namespace.
func (h *hooks) isAttached(i iface) bool {
	l := h.links[i.index]
	if l == nil {
		return false
	}
	info, err := l.Info()
	return err == nil && info.XDP() != nil && int(info.XDP().Ifindex) == i.index && info.Program == ebpf.ProgramID(i.program)
}

// whySkipped is empty if an interface without our link should be given one.
func (h *hooks) whySkipped(i iface) string {
	switch {
	case i.unfit != "":
		return i.unfit
	case i.mode != "":
		return fmt.Sprintf("it has another XDP program, id %d", i.program)
	case h.refusals[i.index].cause != nil:
		return h.refusals[i.index].cause.Error() + "; will try again"
	}
	return ""
}

func (h *hooks) isAnywhere() bool {
	return slices.ContainsFunc(h.interfaces, h.isAttached)
}

// describe says, for instance, "eth0 (native), wg0 (skipped: no Ethernet header)".
func (h *hooks) describe() string {
	if len(h.interfaces) == 0 {
		return fmt.Sprintf("no interface carries a guarded address %v", h.guarded)
	}
	var parts []string
	for _, i := range h.interfaces {
		state := "not attached"
		if h.isAttached(i) {
			state = i.mode
		} else if why := h.whySkipped(i); why != "" {
			state = "skipped: " + why
		}
		parts = append(parts, fmt.Sprintf("%s (%s)", i.name, state))
	}
	return strings.Join(parts, ", ")
}

func (h *hooks) close() error {
	h.routing.Close()
	return closeAll(h.links)
}

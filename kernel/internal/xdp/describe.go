package xdp

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// coverage reports whether any wanted interface has the program, and whether any has refused it.
func (a *attachments) coverage() (attached, failed bool) {
	for _, i := range a.wanted() {
		attached, failed = attached || a.links[i.index] != nil, failed || a.failures[i.index].cause != nil
	}
	return attached, failed
}

// describe says, for instance, "eth0 (native), wg0 (skipped: no Ethernet header)". Notes follow, each after a semicolon.
func (a *attachments) describe() string {
	wanted := a.wanted()
	var states []string
	for _, i := range wanted {
		states = append(states, fmt.Sprintf("%s (%s)", i.name, a.stateOf(i)))
	}
	if len(states) == 0 {
		states = []string{fmt.Sprintf("no interface carries a guarded address %v", a.guarded)}
	}
	var unwanted, reasons []string
	inGeneric := map[string][]string{}
	for _, index := range slices.Sorted(maps.Keys(a.links)) {
		i := a.host.interfaces[index]
		if i == nil {
			continue
		}
		if !slices.Contains(wanted, i) {
			unwanted = append(unwanted, i.name)
		}
		if i.mode == generic {
			why := explainGeneric(a.notNative[index])
			if inGeneric[why] == nil {
				reasons = append(reasons, why)
			}
			inGeneric[why] = append(inGeneric[why], i.name)
		}
	}
	parts := []string{strings.Join(states, ", ")}
	for _, why := range reasons {
		parts = append(parts, fmt.Sprintf("generic mode turns GRO off on %s: %s", strings.Join(inGeneric[why], " and "), why))
	}
	if len(unwanted) > 0 {
		parts = append(parts, fmt.Sprintf("stays on %s without a guarded address", strings.Join(unwanted, " and ")))
	}
	return strings.Join(parts, "; ")
}

func (a *attachments) stateOf(i *iface) string {
	switch {
	case a.links[i.index] != nil:
		return i.mode
	case i.unsuitable != "":
		return "skipped: " + i.unsuitable
	case i.mode != "":
		return fmt.Sprintf("skipped: it has another XDP program, id %d", i.program)
	case a.failures[i.index].cause != nil:
		return fmt.Sprintf("skipped: %v; will try again", a.failures[i.index].cause)
	}
	return "not attached"
}

func explainGeneric(notNative error) string {
	if notNative == nil {
		return "native mode failed before the last restart"
	}
	return fmt.Sprintf("native mode failed (%v)", rootCause(notNative))
}

// rootCause leaves out the library's "failed to attach link: create link".
func rootCause(err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	}
	return err
}

// Package lab is a small private internet: a host that runs the real hv-edge
// binary, and any number of visitors behind its gateway. The process must be
// isolated first; see package nettest.
package lab

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/nettest"
)

// The two ends of the host's only link.
var (
	Host4    = netip.MustParseAddr("192.0.2.1")
	Host6    = netip.MustParseAddr("2001:db8::1")
	Gateway4 = netip.MustParseAddr("192.0.2.254")
	Gateway6 = netip.MustParseAddr("2001:db8::fe")
)

// Port is where the appliance listens.
const Port = 443

const link = "eth0"

// Lab is one host and the network outside it, which is called World.
type Lab struct {
	Host, World *nettest.Namespace
	// Dir is scratch space, in memory, that ends with the lab.
	Dir string

	binary string
	undo   []func() error
}

// New builds the network. It does not start binary yet.
func New(binary string) (_ *Lab, err error) {
	l := &Lab{binary: binary}
	defer func() {
		if err != nil {
			err = errors.Join(err, l.Close())
		}
	}()
	if err := l.makeScratch(); err != nil {
		return nil, err
	}
	for _, ns := range []**nettest.Namespace{&l.Host, &l.World} {
		if *ns, err = nettest.New(); err != nil {
			return nil, err
		}
		l.undo = append(l.undo, (*ns).Close)
	}
	return l, l.Plug()
}

// Plug creates the host's link, as New does. After Unplug, visitors must be made again.
func (l *Lab) Plug() error {
	end := func(ns *nettest.Namespace, v4, v6 netip.Addr) nettest.End {
		return nettest.End{Namespace: ns, Name: link, Addrs: []netip.Prefix{netip.PrefixFrom(v4, 24), netip.PrefixFrom(v6, 64)}}
	}
	if err := nettest.Join(end(l.Host, Host4, Host6), end(l.World, Gateway4, Gateway6)); err != nil {
		return err
	}
	for _, gateway := range []netip.Addr{Gateway4, Gateway6} {
		if err := l.Host.AddRoute(netip.PrefixFrom(gateway, 0).Masked(), gateway); err != nil {
			return err
		}
	}
	return nil
}

// Unplug deletes the link, with the interfaces at its ends.
func (l *Lab) Unplug() error {
	return l.Host.Do(func() error { return netlink.LinkDel(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: link}}) })
}

func (l *Lab) makeScratch() (err error) {
	if l.Dir, err = os.MkdirTemp("", "hv-lab"); err != nil {
		return err
	}
	l.undo = append(l.undo, func() error { return os.Remove(l.Dir) })
	if err := unix.Mount("tmpfs", l.Dir, "tmpfs", 0, "mode=0755"); err != nil {
		return err
	}
	l.undo = append(l.undo, func() error { return unix.Unmount(l.Dir, unix.MNT_DETACH) })
	if err := os.Mkdir(l.bpfDir(), 0o700); err != nil {
		return err
	}
	// Detaching the directory above takes this mount with it.
	_, err = nettest.MountBPF(l.bpfDir())
	return err
}

func (l *Lab) bpfDir() string { return filepath.Join(l.Dir, "bpf") }

// Close stops what the lab started, and takes it apart.
func (l *Lab) Close() (err error) {
	for _, undo := range slices.Backward(l.undo) {
		err = errors.Join(err, undo())
	}
	l.undo = nil
	return err
}

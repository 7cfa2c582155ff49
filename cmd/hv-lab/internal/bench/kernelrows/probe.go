package kernelrows

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/kernel/nettest"
)

// lostAfter is far longer than a veth takes, which usually delivers within the sending call.
const lostAfter = 25 * time.Millisecond

const patience = 10 * time.Second

// probe finds out with real datagrams whether the host's kernel drops a source.
type probe struct {
	forger *nettest.Forger
	to     netip.AddrPort
	sink   int
}

func withProbe(l *lab.Lab, link string, port uint16, do func(*probe) error) (err error) {
	p := &probe{to: netip.AddrPortFrom(lab.Host4, port)}
	if p.forger, err = nettest.NewForger(nettest.End{Namespace: l.World, Name: link}, nettest.End{Namespace: l.Host, Name: link}); err != nil {
		return err
	}
	defer p.forger.Close()
	err = l.Host.Do(func() (err error) {
		p.sink, err = unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		return err
	})
	if err != nil {
		return err
	}
	defer unix.Close(p.sink)
	if err := p.bind(); err != nil {
		return fmt.Errorf("bind the probe: %w", err)
	}
	return do(p)
}

// bind waits for the port, which the worker of a killed daemon holds until it has ended too.
func (p *probe) bind() error {
	for start := time.Now(); ; time.Sleep(lostAfter) {
		err := unix.Bind(p.sink, &unix.SockaddrInet4{Port: int(p.to.Port())})
		if !errors.Is(err, unix.EADDRINUSE) || time.Since(start) > patience {
			return err
		}
	}
}

func (p *probe) send(sources ...netip.Addr) error {
	for _, source := range sources {
		if err := p.forger.Send(nettest.UDP(netip.AddrPortFrom(source, senderPort), p.to, nil)); err != nil {
			return err
		}
	}
	return nil
}

// arrived takes one datagram from the sink, unless none comes.
func (p *probe) arrived() (bool, error) {
	for deadline := time.Now().Add(lostAfter); ; {
		late := time.Now().After(deadline)
		if _, err := unix.Read(p.sink, make([]byte, 1)); !errors.Is(err, unix.EAGAIN) {
			return err == nil, err
		}
		if late {
			return false, nil
		}
		// Whatever ends the wait, the next read tells.
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(p.sink), Events: unix.POLLIN}}, 1+int(time.Until(deadline).Milliseconds()))
	}
}

func (p *probe) expectPassed(source netip.Addr) error {
	err := p.send(source)
	if arrived, readErr := p.arrived(); err != nil || arrived || readErr != nil {
		return errors.Join(err, readErr)
	}
	return fmt.Errorf("%v is dropped without a ban", source)
}

func (p *probe) expectDropped(sources ...netip.Addr) error {
	err := p.send(sources...)
	if arrived, readErr := p.arrived(); err != nil || !arrived {
		return errors.Join(err, readErr)
	}
	return errors.New("a banned source got through")
}

// firstDrop sends one datagram after another, and returns when the first to be lost had been sent.
func (p *probe) firstDrop(source netip.Addr) (time.Time, error) {
	for start := time.Now(); time.Since(start) < patience; {
		if err := p.send(source); err != nil {
			return time.Time{}, err
		}
		sent := time.Now()
		if arrived, err := p.arrived(); !arrived {
			return sent, errors.Join(err, p.expectDropped(source))
		}
	}
	return time.Time{}, fmt.Errorf("%v is not dropped after %v", source, patience)
}

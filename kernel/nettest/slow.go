package nettest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// framesInFlight bounds each direction. Beyond it frames are lost, as in a full router.
	framesInFlight = 1 << 14
	maxFrame       = 1 << 16
	ethernetLen    = 14
)

// Impairment is what a slow link does to frames, in each direction.
type Impairment struct {
	// Delay is one way: it adds twice as much to a round trip.
	Delay time.Duration
	// Loss is the chance, from 0 to 1, that a frame is lost. At 1 the path is dead.
	Loss float64
	// Seed chooses which frames are lost.
	Seed uint64
}

// SlowLink is a link with delay and loss. ARP and neighbour discovery suffer
// neither, so the trouble seems to lie beyond the first hop, as it usually does.
type SlowLink struct {
	taps       [2]*os.File
	impairment atomic.Pointer[Impairment]
	closed     chan struct{}
	relays     sync.WaitGroup
	close      func() error
}

type delayedFrame struct {
	bytes []byte
	due   time.Time
}

// JoinSlow connects two namespaces with two TAP devices and a relay in this
// process, ready for traffic on return. Frames keep their order.
func JoinSlow(a, b End, impairment Impairment) (*SlowLink, error) {
	l := &SlowLink{closed: make(chan struct{})}
	l.close = sync.OnceValue(l.shutDown)
	l.Set(impairment)
	for i, end := range []End{a, b} {
		err := end.Namespace.Do(func() (err error) {
			l.taps[i], err = openTap(end.Name)
			return err
		})
		if err != nil {
			return nil, errors.Join(fmt.Errorf("make the TAP device %s: %w", end.Name, err), l.Close())
		}
	}
	for from := range l.taps {
		queue := make(chan delayedFrame, framesInFlight)
		l.relays.Go(func() { l.collect(from, queue) })
		l.relays.Go(func() { l.deliver(queue, l.taps[1-from]) })
	}
	if err := bringUp(a, b); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// Set changes the impairment of frames sent from now on.
func (l *SlowLink) Set(impairment Impairment) { l.impairment.Store(&impairment) }

// Close removes both devices.
func (l *SlowLink) Close() error { return l.close() }

func (l *SlowLink) shutDown() (err error) {
	close(l.closed)
	for _, tap := range l.taps {
		if tap != nil {
			err = errors.Join(err, tap.Close())
		}
	}
	l.relays.Wait()
	return err
}

func openTap(name string) (*os.File, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_TUN_EXCL)
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("open /dev/net/tun: %w", err)
	}
	if err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err == nil {
		// A long queue, so that a relay that is kept waiting loses nothing.
		err = netlink.LinkSetTxQLen(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: name}}, framesInFlight)
	}
	if err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), name), nil
}

func (l *SlowLink) collect(from int, queue chan<- delayedFrame) {
	defer close(queue)
	var (
		impairment *Impairment
		random     *rand.Rand
	)
	for buffer := make([]byte, maxFrame); ; {
		n, err := l.taps[from].Read(buffer)
		if err != nil {
			return
		}
		if latest := l.impairment.Load(); latest != impairment {
			impairment, random = latest, rand.New(rand.NewPCG(latest.Seed, uint64(from)))
		}
		if frame := buffer[:n]; isNeighbourDiscovery(frame) {
			_, _ = l.taps[1-from].Write(frame) // lost if the far end is down
		} else if random.Float64() >= impairment.Loss {
			select {
			case queue <- delayedFrame{slices.Clone(frame), time.Now().Add(impairment.Delay)}:
			default:
			}
		}
	}
}

func (l *SlowLink) deliver(queue <-chan delayedFrame, to *os.File) {
	for frame := range queue {
		if wait := time.Until(frame.due); wait > 0 {
			select {
			case <-time.After(wait):
			case <-l.closed:
				return
			}
		}
		_, _ = to.Write(frame.bytes) // lost if the far end is down
	}
}

func isNeighbourDiscovery(frame []byte) bool {
	const nextHeaderAt, icmpTypeAt, solicitation, advertisement = ethernetLen + 6, ethernetLen + 40, 135, 136
	if len(frame) < ethernetLen {
		return false
	}
	ethertype := be.Uint16(frame[ethernetLen-2:])
	return ethertype == unix.ETH_P_ARP ||
		ethertype == unix.ETH_P_IPV6 && len(frame) > icmpTypeAt && frame[nextHeaderAt] == unix.IPPROTO_ICMPV6 &&
			(frame[icmpTypeAt] == solicitation || frame[icmpTypeAt] == advertisement)
}

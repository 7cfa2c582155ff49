package rank

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"
)

const (
	cookieEvery = time.Second
	// cookieLife ends before an idle connection does.
	cookieLife = 4 * time.Second
	// An echo may fairly queue behind this many bytes of answers, or more.
	queueBytes = 1 << 10
	// A cookie would queue behind a request of this size, which is no fault of the server.
	uploadBytes = 4 << 10
)

// Path is the kernel's view of a connection. It is zero where there is none.
type Path struct {
	RTT     time.Duration
	Losses  uint32 // retransmits and out-of-order receipts so far
	Failing bool   // something is lost and not yet repaired
}

func (p Path) lossySince(before Path) bool { return p.Failing || p.Losses > before.Losses }

// Pather is a connection that knows its own path, as a simulated one does.
type Pather interface{ Path() Path }

// Echo is one round trip through the server's application.
type Echo struct {
	Sent time.Time
	RTT  time.Duration
	// Idle is the part of RTT that answers queued ahead of the echo do not explain.
	Idle      time.Duration
	KernelRTT time.Duration // 0 over QUIC or through a proxy
	Lossy     bool
}

type cookie struct {
	sent    time.Time
	before  Path
	bytes   int           // read while it was open
	silence time.Duration // the longest meanwhile
}

// Meter is a connection that times its reads, and sends cookies while it is in use.
type Meter struct {
	net.Conn
	// Ping sends a random payload and waits for its echo. Set it before Follow, or leave it nil.
	Ping func(context.Context) error
	path func() Path

	mu         sync.Mutex
	watches    []*Watch
	cookies    []*cookie // open ones, oldest first
	lastRead   time.Time
	nextCookie time.Time
	lastPath   Path // at the last cookie
	pinging    bool
	kernelRTT  time.Duration
}

// NewMeter wraps a connection that was dialled to address.
func NewMeter(conn net.Conn, address string) *Meter {
	m := &Meter{Conn: conn, path: func() Path { return Path{} }}
	if remote := conn.RemoteAddr(); remote == nil || remote.String() != address {
		return m // the kernel would describe the path to a proxy
	}
	switch conn := conn.(type) {
	case Pather:
		m.path = conn.Path
	case syscall.Conn:
		m.path = func() Path { return kernelPath(conn) }
	}
	return m
}

func (m *Meter) Read(p []byte) (int, error) {
	n, err := m.Conn.Read(p)
	if n == 0 {
		return n, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	r := read{at: time.Now(), bytes: n, kernelRTT: m.kernelRTT}
	for _, c := range m.cookies {
		c.bytes += n
		c.silence = max(c.silence, m.silence(c, r.at))
		r.cookieAge = max(r.cookieAge, r.at.Sub(c.sent))
	}
	m.lastRead = r.at
	for _, w := range m.watches {
		w.read(r)
	}
	return n, err
}

func (m *Meter) silence(c *cookie, now time.Time) time.Duration {
	return min(now.Sub(c.sent), now.Sub(m.lastRead))
}

// Follow reports to w until stop is called.
func (m *Meter) Follow(w *Watch) (stop func()) {
	before, pauses := m.path(), detectPauses()
	w.Note(func(t *Transfer) { t.KernelRTT = before.RTT })
	m.mu.Lock()
	defer m.mu.Unlock()
	m.watches, m.kernelRTT = append(m.watches, w), before.RTT
	if m.Ping != nil && !m.pinging {
		m.sendCookies()
	}
	return func() {
		lossy, stalled := m.path().lossySince(before), pauses.stop()
		w.Note(func(t *Transfer) { t.Lossy, t.Stalled = lossy, stalled })
		m.mu.Lock()
		defer m.mu.Unlock()
		m.watches = slices.DeleteFunc(m.watches, func(other *Watch) bool { return other == w })
	}
}

// sendCookies goes on for as long as anything is followed. The caller holds the lock.
func (m *Meter) sendCookies() {
	if m.pinging = len(m.watches) > 0; !m.pinging {
		return
	}
	if now := time.Now(); !now.Before(m.nextCookie) {
		if m.nextCookie = now.Add(cookieEvery); !slices.ContainsFunc(m.watches, (*Watch).uploading) {
			// A loss just before a cookie can still hold up its echo.
			c := &cookie{sent: now, before: m.lastPath}
			m.cookies, m.lastPath = append(m.cookies, c), m.path()
			go m.await(c, m.watches[0].Heard)
		}
	}
	time.AfterFunc(time.Until(m.nextCookie), func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.sendCookies()
	})
}

func (m *Meter) await(c *cookie, heard func(Echo)) {
	ctx, cancel := context.WithTimeout(context.Background(), cookieLife)
	defer cancel()
	pauses := detectPauses()
	err := m.Ping(ctx)
	now, after, stalled := time.Now(), m.path(), pauses.stop()

	m.mu.Lock()
	m.cookies = slices.DeleteFunc(m.cookies, func(other *cookie) bool { return other == c })
	echo := Echo{Sent: c.sent, RTT: now.Sub(c.sent), Idle: now.Sub(c.sent), KernelRTT: after.RTT, Lossy: after.lossySince(c.before)}
	if c.bytes >= queueBytes {
		echo.Idle = max(c.silence, m.silence(c, now))
	}
	m.mu.Unlock()
	// An echo that never comes counts as a late one, unless the connection closed.
	if heard != nil && !stalled && (err == nil || errors.Is(err, context.DeadlineExceeded)) {
		heard(echo)
	}
}

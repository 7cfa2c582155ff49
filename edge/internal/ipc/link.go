// Package ipc carries typed calls, notices and descriptors between two processes,
// neither of which has to trust the other.
package ipc

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Notices beyond these are lost, while the other end does not read.
	mostQueued = 1 << 16
	settleFor  = time.Second
)

// ErrClosed is what a call gets once the link has ended.
var ErrClosed = errors.New("the link to the other process is closed")

// Link is one end of a SOCK_SEQPACKET pair. Each message is one packet, so the
// socket can pass to another program between any two. It is safe for concurrent use.
type Link struct {
	conn     *net.UnixConn
	limits   Limits
	handlers map[string]func(packet) error
	// answering holds a token for each call that is being answered.
	answering chan struct{}
	handling  atomic.Bool
	done      chan struct{}

	mu      sync.Mutex
	number  uint64
	waiting map[uint64]chan packet
	// queue is what the socket had no room for. Its first packet is being written.
	queue []outgoing
}

type outgoing struct {
	data []byte
	fds  FDs
	// sent is called even if the write fails.
	sent func()
}

// New takes over fd. Add the handlers, and then call Run.
func New(fd int, limits Limits) (*Link, error) {
	conn, err := Open(fd, net.FileConn)
	if err != nil {
		return nil, err
	}
	local, ok := conn.(*net.UnixConn)
	if !ok {
		return nil, errors.Join(errors.New("the link is not a Unix socket"), conn.Close())
	}
	return &Link{
		conn: local, limits: limits, handlers: map[string]func(packet) error{}, answering: make(chan struct{}, limits.Calls),
		done: make(chan struct{}), waiting: map[uint64]chan packet{},
		// A late reply to the program that had this socket before must match no call of ours.
		number: uint64(time.Now().UnixNano()),
	}, nil
}

// Run reads messages until the link ends or one breaks the rules. It returns io.EOF if the other end has gone.
func (l *Link) Run() error {
	defer close(l.done)
	data, control := make([]byte, packetBytes), make([]byte, unix.CmsgSpace(4*mostFDs))
	for {
		n, controlBytes, flags, _, err := l.conn.ReadMsgUnix(data, control)
		// This comes ahead of what the other end wrote before it went.
		if errors.Is(err, unix.ECONNRESET) {
			continue
		}
		fds := received(control[:max(0, controlBytes)])
		var p packet
		switch {
		case errors.Is(err, io.EOF):
			err = io.EOF
		case err != nil:
		case flags&unix.MSG_TRUNC != 0:
			err = errMalformed
		default:
			p, err = decodePacket(data[:n], fds, l.limits)
		}
		if err != nil {
			fds.Close()
			return err
		}
		l.handling.Store(true)
		err = l.dispatch(p)
		if l.handling.Store(false); err != nil {
			return err
		}
	}
}

func received(control []byte) (fds FDs) {
	if len(control) == 0 {
		return nil
	}
	messages, _ := unix.ParseSocketControlMessage(control) // The kernel wrote it.
	for _, m := range messages {
		some, _ := unix.ParseUnixRights(&m) // Only descriptors are of use.
		fds = append(fds, some...)
	}
	return fds
}

func (l *Link) dispatch(p packet) error {
	if p.kind == reply || p.kind == failure {
		l.mu.Lock()
		defer l.mu.Unlock()
		if caller := l.waiting[p.number]; caller != nil {
			delete(l.waiting, p.number)
			p.body = bytes.Clone(p.body)
			caller <- p
		} else {
			p.fds.Close()
		}
		return nil
	}
	if handle := l.handlers[p.method]; handle != nil {
		return handle(p)
	}
	// During an upgrade, the other end is another version.
	p.fds.Close()
	l.refuse(p, "this version does not know that call")
	return nil
}

func (l *Link) refuse(p packet, why string) {
	if p.kind == call {
		_ = l.send(packet{kind: failure, number: p.number, body: []byte(why)}, func() {}) // The caller has gone.
	}
}

// answer takes over the descriptors of result.
func (l *Link) answer(to, result packet, err error) {
	defer result.fds.Close()
	if result.kind, result.number = reply, to.number; err != nil {
		result.kind, result.body = failure, []byte(err.Error())
	}
	// Waiting keeps answers from piling up for an end that does not read.
	if sent := make(chan struct{}); l.send(result, func() { close(sent) }) == nil {
		<-sent
	}
}

// send never waits. It writes on the caller's thread if it can, since a ban should not wait for a goroutine's turn.
func (l *Link) send(p packet, sent func()) error {
	data, fds, release, err := p.encode()
	if err != nil {
		return err
	}
	defer release()
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) == 0 {
		if err := l.writeNow(data, fds); err == nil {
			sent()
			return nil
		} else if !errors.Is(err, unix.EAGAIN) {
			return errors.Join(ErrClosed, err)
		}
	}
	if len(l.queue) >= mostQueued {
		return errors.New("the other process does not read")
	}
	queued := outgoing{data: data, sent: sent}
	if queued.fds, err = fds.Dup(); err != nil {
		return err
	}
	if l.queue = append(l.queue, queued); len(l.queue) == 1 {
		go l.flush(queued)
	}
	return nil
}

func rights(fds FDs) []byte {
	if len(fds) == 0 {
		return nil
	}
	return unix.UnixRights(fds...)
}

func (l *Link) writeNow(data []byte, fds FDs) error {
	raw, err := l.conn.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) {
		err = unix.Sendmsg(int(fd), data, rights(fds), nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
	})
	return cmp.Or(closed, err)
}

func (l *Link) flush(next outgoing) {
	for more := true; more; {
		_, _, _ = l.conn.WriteMsgUnix(next.data, rights(next.fds), nil) // Run reports a link that has ended.
		next.fds.Close()
		next.sent()
		l.mu.Lock()
		l.queue = l.queue[1:]
		if more = len(l.queue) > 0; more {
			next = l.queue[0]
		} else {
			l.queue = nil
		}
		l.mu.Unlock()
	}
}

// Done is closed when Run has returned.
func (l *Link) Done() <-chan struct{} { return l.done }

// Behind reports whether this end is busy with a message, so that a reply may be waiting unread.
func (l *Link) Behind() bool { return l.handling.Load() }

// Close ends the link at once.
func (l *Link) Close() { l.conn.Close() }

// Finish answers the calls that were read, gives the queued messages a moment to leave, and closes the link.
func (l *Link) Finish() {
	l.settle()
	l.Close()
}

// Detach is Finish, but returns the socket for another program to carry on with.
func (l *Link) Detach() (fd int, err error) {
	defer l.Close()
	l.settle()
	return Hold(l.conn)
}

func (l *Link) settle() {
	ctx, cancel := context.WithTimeout(context.Background(), settleFor)
	defer cancel()
	_ = l.conn.SetReadDeadline(time.Now()) // It fails only on a closed link.
	<-l.done
	for range l.limits.Calls {
		select {
		case l.answering <- struct{}{}:
		case <-ctx.Done():
			return
		}
	}
	// No one handles a notice without a name, but it leaves last.
	if l.send(packet{}, cancel) == nil {
		<-ctx.Done()
	}
}

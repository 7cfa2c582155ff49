package rawio

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type end struct {
	*Socket
	conn net.Conn
}

func pair(t *testing.T) (near, far end) {
	t.Helper()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	check(t, err)
	open := func(fd int) end {
		file := os.NewFile(uintptr(fd), "end")
		defer file.Close()
		conn, err := net.FileConn(file)
		check(t, err)
		t.Cleanup(func() { conn.Close() })
		return end{New(conn.(*net.UnixConn)), conn}
	}
	return open(fds[0]), open(fds[1])
}

func TestAWriteBeyondTheKernelsBufferArrivesWhole(t *testing.T) {
	near, far := pair(t)
	sent := make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() {
		defer far.conn.Close()
		if n, err := far.Write(sent); n != len(sent) || err != nil {
			t.Errorf("wrote %d bytes: %v", n, err)
		}
	}()
	if got, err := io.ReadAll(near); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("read %d bytes: %v", len(got), err)
	}
	if _, err := near.Write(sent); !errors.Is(err, unix.EPIPE) {
		t.Errorf("a write to a peer that has gone: %v", err)
	}
}

func TestOnlyReadNowIgnoresTheDeadline(t *testing.T) {
	near, far := pair(t)
	buffer := make([]byte, 8)
	if _, err := near.ReadNow(buffer); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("with nothing to read: %v", err)
	}
	_, err := far.Write([]byte("late"))
	check(t, errors.Join(err, near.conn.SetDeadline(time.Unix(1, 0))))
	for _, move := range []func([]byte) (int, error){near.Read, near.Write} {
		if n, err := move(buffer); n != 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("moved %d bytes past the deadline: %v", n, err)
		}
	}
	if n, err := near.ReadNow(buffer); string(buffer[:n]) != "late" {
		t.Errorf("read %q: %v", buffer[:n], err)
	}
}

func TestAClosedSocketLeavesItsDescriptorsNextOwnerAlone(t *testing.T) {
	near, far := pair(t)
	blocked := make(chan error)
	go func() {
		_, err := near.Read(make([]byte, 1))
		blocked <- err
	}()
	yield()
	check(t, near.conn.Close())
	if err := <-blocked; !errors.Is(err, net.ErrClosed) {
		t.Errorf("the read that was waiting: %v", err)
	}
	check(t, far.conn.Close())
	pair(t)
	for _, move := range []func([]byte) (int, error){near.Read, near.ReadNow, near.Write} {
		if n, err := move(make([]byte, 1)); n != 0 || !errors.Is(err, net.ErrClosed) {
			t.Errorf("moved %d bytes: %v", n, err)
		}
	}
}

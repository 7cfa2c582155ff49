package ipc

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// FDs are descriptors that Go's poller does not watch, so that a process which
// only holds a socket is not woken by its traffic.
type FDs []int

// Attached is embedded in a message to carry descriptors with it. The receiver owns
// its copies. Those of a reply are closed once it is sent.
type Attached struct {
	FDs FDs `json:"-"`
}

type carrier interface{ attached() *FDs }

func (a *Attached) attached() *FDs { return &a.FDs }

// Close closes them all.
func (fds FDs) Close() {
	for _, fd := range fds {
		unix.Close(fd)
	}
}

// Dup returns another descriptor of the same file.
func Dup(fd int) (int, error) { return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) }

// Dup returns other descriptors of all the files, or of none.
func (fds FDs) Dup() (copies FDs, err error) {
	for _, fd := range fds {
		if fd, err = Dup(fd); err != nil {
			copies.Close()
			return nil, err
		}
		copies = append(copies, fd)
	}
	return copies, nil
}

// Hold returns a descriptor of a socket that outlives it.
func Hold(socket syscall.Conn) (held int, err error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	closed := raw.Control(func(fd uintptr) { held, err = Dup(int(fd)) })
	return held, errors.Join(closed, err)
}

// Open gives a descriptor to one of package net's File functions, and closes it.
func Open[T any](fd int, open func(*os.File) (T, error)) (T, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	return open(file)
}

// Pair returns two connected sockets, of a type such as unix.SOCK_STREAM.
func Pair(socketType int) (FDs, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, socketType|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	return fds[:], nil
}

const seals = unix.F_SEAL_WRITE | unix.F_SEAL_GROW | unix.F_SEAL_SHRINK

// Seal returns a file in memory that no one can change.
func Seal(data []byte) (FDs, error) {
	fd, err := unix.MemfdCreate("hv-edge", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	for err == nil && len(data) > 0 {
		var written int
		written, err = unix.Write(fd, data)
		data = data[max(0, written):]
	}
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals)
	}
	if err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("write a file in memory: %w", err)
	}
	return FDs{fd}, nil
}

// Read returns the contents of the i-th, which must be sealed: any other file could keep a reader waiting.
func (fds FDs) Read(i, mostBytes int) ([]byte, error) {
	if i >= len(fds) {
		return nil, errors.New("a message that lacks its file")
	}
	if has, err := unix.FcntlInt(uintptr(fds[i]), unix.F_GET_SEALS, 0); err != nil || has&seals != seals {
		return nil, errors.New("a file that is not sealed")
	}
	var info unix.Stat_t
	if err := unix.Fstat(fds[i], &info); err != nil || info.Size > int64(mostBytes) {
		return nil, fmt.Errorf("a message of over %d bytes", mostBytes)
	}
	data := make([]byte, info.Size)
	n, err := unix.Pread(fds[i], data, 0)
	if err == nil && n < len(data) {
		err = io.ErrUnexpectedEOF
	}
	return data, err
}

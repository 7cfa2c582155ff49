package web

import (
	"bufio"
	"errors"
	"io"
	"net"
	"slices"
	"syscall"
	"testing"
)

type recordedWrites []string

func (r *recordedWrites) Write(p []byte) (int, error) {
	*r = append(*r, string(p))
	return len(p), nil
}

func TestHeldRecordsLeaveTogetherAndInOrder(t *testing.T) {
	var b recordBatch
	var sent recordedWrites
	write := func(record string) {
		_, err := b.write(&sent, []byte(record))
		check(t, err)
	}
	write("a")
	b.hold()
	write("b")
	write("c")
	check(t, b.release(&sent))
	write("d")
	if !slices.Equal(sent, []string{"a", "bc", "d"}) {
		t.Errorf("sent %q", sent)
	}
}

func TestNothingFollowsRecordsThatWereLost(t *testing.T) {
	near, far := newTCPPair(serverAddr, serverAddr)
	far.in.close(nil, syscall.EPIPE)
	s := &socket{Socket: near, conn: &conn{ctx: t.Context()}, sending: make(chan struct{}, 1)}
	if err := s.send(func(*bufio.Writer) { _, _ = io.WriteString(s, "lost") }); !errors.Is(err, syscall.EPIPE) {
		t.Errorf("the send ended with %v", err)
	}
	if !errors.Is(near.in.readErr, net.ErrClosed) {
		t.Error("the socket is still open")
	}
}

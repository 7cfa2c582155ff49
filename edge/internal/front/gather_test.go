package front

import (
	"errors"
	"io"
	"net"
	"slices"
	"testing"
)

type recordedWrites []string

func (r *recordedWrites) Write(p []byte) (int, error) {
	*r = append(*r, string(p))
	return len(p), nil
}

func TestHeldRecordsLeaveTogetherAndInOrder(t *testing.T) {
	var g gatherer
	var sent recordedWrites
	write := func(record string) {
		_, err := g.write(&sent, []byte(record))
		check(t, err)
	}
	write("a")
	g.hold()
	write("b")
	write("c")
	check(t, g.release(&sent))
	write("d")
	if !slices.Equal(sent, []string{"a", "bc", "d"}) {
		t.Errorf("sent %q", sent)
	}
}

func TestNothingFollowsRecordsThatWereLost(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	check(t, err)
	defer near.Close()
	s := &socket{primed: primed{TCPConn: near.(*net.TCPConn)}}
	check(t, s.CloseWrite())
	if n, err := io.WriteString(gathering{s, s}, "lost"); n != 0 || err == nil {
		t.Errorf("wrote %d bytes: %v", n, err)
	}
	if _, err := io.WriteString(s, "next"); !errors.Is(err, net.ErrClosed) {
		t.Errorf("the socket is still open: %v", err)
	}
}

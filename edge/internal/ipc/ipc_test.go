package ipc

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	echo  Method[string, string] = "echo"
	note  Notice[int]            = "note"
	notes Notice[[]int]          = "notes"
)

var small = Limits{Bytes: 1 << 20, Values: 100, Calls: 2}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func link(t *testing.T, fd int) *Link {
	l, err := New(fd, small)
	check(t, err)
	t.Cleanup(l.Close)
	echo.Handle(l, func(text string) (string, error) { return text, nil })
	notes.Handle(l, func([]int) {})
	return l
}

func pair(t *testing.T) (*Link, *Link) {
	ends, err := Pair(unix.SOCK_SEQPACKET)
	check(t, err)
	return link(t, ends[0]), link(t, ends[1])
}

func run(l *Link) <-chan error {
	ended := make(chan error, 1)
	go func() { ended <- l.Run() }()
	return ended
}

func TestMessagesOfEverySizeCross(t *testing.T) {
	a, b := pair(t)
	run(a)
	run(b)
	for _, size := range []int{0, inlineBytes - 2, inlineBytes - 1, small.Bytes - 2} {
		if got, err := echo.Call(t.Context(), a, strings.Repeat("x", size)); len(got) != size {
			t.Errorf("%d of %d bytes: %v", len(got), size, err)
		}
	}
	if _, err := Method[None, None]("later").Call(t.Context(), a, None{}); err == nil || !strings.Contains(err.Error(), "does not know") {
		t.Errorf("an unknown call got %v", err)
	}
}

func TestAMessageOverALimitEndsTheLink(t *testing.T) {
	for want, send := range map[string]func(*Link){
		"over 1048576 bytes": func(l *Link) { Notice[string]("echo").Send(l, strings.Repeat("x", small.Bytes)) },
		"over 100 values":    func(l *Link) { notes.Send(l, make([]int, 101)) },
		"malformed":          func(l *Link) { Notice[string]("notes").Send(l, "") },
		"not sealed": func(l *Link) {
			var pipe [2]int
			check(t, unix.Pipe(pipe[:]))
			defer FDs(pipe[:]).Close()
			check(t, l.send(packet{kind: spilled, fds: pipe[:1]}, func() {}))
		},
	} {
		a, b := pair(t)
		send(a)
		if err := b.Run(); !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestNoticesKeepTheirOrderWhileTheReaderIsReplaced(t *testing.T) {
	const count = 5000
	a, b := pair(t)
	next, halfway, all := 0, make(chan struct{}), make(chan struct{})
	receive := func(i int) {
		if i != next {
			t.Errorf("got %d, want %d", i, next)
		}
		if next++; next == count/2 {
			close(halfway)
		} else if next == count {
			close(all)
		}
	}
	note.Handle(b, receive)
	// No one reads yet, so most of these wait in the queue.
	for i := range count {
		note.Send(a, i)
	}
	run(a)
	run(b)
	<-halfway
	fd, err := b.Detach()
	check(t, err)
	successor := link(t, fd)
	note.Handle(successor, receive)
	ended := run(successor)
	<-all
	if a.Finish(); !errors.Is(<-ended, io.EOF) {
		t.Error("the end was not an orderly one")
	}
	if _, err := echo.Call(context.Background(), successor, ""); !errors.Is(err, ErrClosed) {
		t.Errorf("a call after the end got %v", err)
	}
}

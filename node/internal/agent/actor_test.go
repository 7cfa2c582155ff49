package agent

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// conduct is how a test peer behaves. The zero value is honest.
type conduct struct {
	echo   func() time.Duration // how long it sits on a PING
	send   func(*reply)         // a bundle's answer
	bundle func(*post.Bundle)   // before it is signed
}

// actor is a test peer. It speaks HTTP/2 by frames, to control each one's timing.
type actor struct {
	*peer.Identity
	line
	conduct
	record           peer.Record
	gets, heals, rst atomic.Int32
}

// reply is an answer on its way out.
type reply struct {
	ctx    context.Context // ends when the client gives up
	item   wire.Hash
	body   []byte
	stream uint32
	write  func(func(*http2.Framer) error)
	begun  bool
}

func (r *reply) wait(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-r.ctx.Done():
		return false
	}
}

// next sends n more bytes, and reports whether any are left.
func (r *reply) next(n int) bool {
	if !r.begun {
		var block bytes.Buffer
		for _, field := range [][2]string{{":status", "200"}, {"content-length", strconv.Itoa(len(r.body))}, {strings.ToLower(rpc.PaceHeader), rpc.PaceFree}} {
			_ = hpack.NewEncoder(&block).WriteField(hpack.HeaderField{Name: field[0], Value: field[1], Sensitive: true})
		}
		r.begun = true
		r.write(func(f *http2.Framer) error {
			return f.WriteHeaders(http2.HeadersFrameParam{StreamID: r.stream, BlockFragment: block.Bytes(), EndHeaders: true})
		})
	}
	for data := range slices.Chunk(r.body[:min(n, len(r.body))], 8<<10) {
		r.body = r.body[len(data):]
		r.write(func(f *http2.Framer) error { return f.WriteData(r.stream, len(r.body) == 0, data) })
	}
	return len(r.body) > 0
}

func (r *reply) all() { r.next(len(r.body)) }

// pad sends bytes on another stream, which the client reads and discards.
func (r *reply) pad(n int) {
	r.write(func(f *http2.Framer) error { return f.WriteData(r.stream+1, false, make([]byte, n)) })
}

func (a *actor) serve(raw net.Conn, s *stage) {
	defer raw.Close()
	conn := tls.Server(raw, s.tls)
	if _, err := io.ReadFull(conn, make([]byte, len(http2.ClientPreface))); err != nil {
		return
	}
	ctx, hangUp := context.WithCancel(context.Background())
	defer hangUp()
	var writing sync.Mutex
	framer := http2.NewFramer(conn, conn)
	write := func(frame func(*http2.Framer) error) {
		writing.Lock()
		defer writing.Unlock()
		if frame(framer) != nil {
			hangUp()
		}
	}
	write(func(f *http2.Framer) error {
		return f.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 30})
	})
	write(func(f *http2.Framer) error { return f.WriteWindowUpdate(0, 1<<30) })
	requests, resets := map[uint32][]byte{}, map[uint32]context.CancelFunc{}
	for {
		frame, err := framer.ReadFrame()
		if err != nil {
			return
		}
		switch id := frame.Header().StreamID; frame := frame.(type) {
		case *http2.PingFrame:
			delay, cookie := time.Duration(0), frame.Data
			if a.echo != nil {
				delay = a.echo()
			}
			time.AfterFunc(delay, func() { write(func(f *http2.Framer) error { return f.WritePing(true, cookie) }) })
		case *http2.RSTStreamFrame:
			if a.rst.Add(1); resets[id] != nil {
				resets[id]()
			}
		case *http2.DataFrame:
			if requests[id] = append(requests[id], frame.Data()...); frame.StreamEnded() {
				r := &reply{stream: id, write: write}
				r.ctx, resets[id] = context.WithCancel(ctx)
				go s.answer(a, requests[id], r)
			}
		}
	}
}

// drip sends n bytes at each interval, and pads between if told to.
func drip(n int, every time.Duration, padding int) conduct {
	return conduct{send: func(r *reply) {
		const steps = 10
		for r.next(n) {
			for range steps {
				if !r.wait(every / steps) {
					return
				}
				if padding > 0 {
					r.pad(padding)
				}
			}
		}
	}}
}

var (
	echoHolder = conduct{echo: func() time.Duration { return 800 * time.Millisecond }}
	slowLoris  = drip(16, 500*time.Millisecond, 0)
	idlePacer  = drip(16<<10, 600*time.Millisecond, 0)
	busyFiller = drip(4<<10, 200*time.Millisecond, 8)
	bytePadder = drip(8<<10, 300*time.Millisecond, 16<<10)
)

// withholding never answers about the items that it picks.
func withholding(picks func(wire.Hash) bool) conduct {
	return conduct{send: func(r *reply) {
		if !picks(r.item) {
			r.all()
		}
	}}
}

package edge

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// The client and the upstream here allocate nothing of their own, so all that is counted is the edge's, and TLS's.

var (
	page          = strings.Repeat("x", 1023) + "!"
	pageResponse  = []byte("HTTP/1.1 200 OK\r\nServer: test\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\nContent-Type: text/html\r\nContent-Length: 1024\r\nConnection: keep-alive\r\n\r\n" + page)
	browserFields = []string{
		"user-agent", "Mozilla/5.0 (X11; Linux x86_64)", "accept", "text/html,*/*;q=0.8", "accept-language", "en", "accept-encoding", "gzip, br",
		"cookie", "session=0123456789abcdef", "sec-fetch-site", "same-origin", "sec-fetch-dest", "document", "referer", "https://example.org/",
	}
)

// proxyToAPage returns the address of an edge whose upstream has one answer.
func proxyToAPage(t testing.TB) string {
	upstream, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { upstream.Close() })
	go func() {
		for conn, err := upstream.Accept(); err == nil; conn, err = upstream.Accept() {
			go answerWithThePage(conn)
		}
	}()
	proxy, err := NewProxy(Upstream{URL: &url.URL{Scheme: "http", Host: upstream.Addr().String()}, Timeout: time.Minute}, slog.New(slog.DiscardHandler))
	check(t, err)
	config := testConfig(t)
	// All the clients are one source.
	config.Limits.Requests, config.Limits.ConnectionsPerSource, config.Limits.AttemptsPerSource = 1<<30, 1000, 4000
	e, err := Open(config)
	check(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { e.Serve(ctx, proxy) })
	t.Cleanup(func() {
		cancel()
		serving.Wait()
		check(t, e.Close())
	})
	return e.Addrs()[0].String()
}

func answerWithThePage(conn net.Conn) {
	defer conn.Close()
	for in := bufio.NewReader(conn); ; {
		line, err := in.ReadSlice('\n')
		if len(line) == len("\r\n") {
			_, err = conn.Write(pageResponse)
		}
		if err != nil {
			return
		}
	}
}

// browse returns a function that fetches the page, each time over the same connection.
func browse(t testing.TB, addr, protocol string) (fetch func(), conn net.Conn) {
	conn, err := tls.Dial("tcp", addr, &tls.Config{InsecureSkipVerify: true, NextProtos: []string{protocol}})
	check(t, err)
	next := http1Requests()
	if protocol == "h2" {
		next = http2Requests(t, conn)
	}
	buffer, end := make([]byte, 4<<10), []byte(page)
	return func() {
		_, err := conn.Write(next())
		for got := 0; err == nil && !bytes.Contains(buffer[:got], end); {
			var n int
			n, err = conn.Read(buffer[got:])
			if got += n; n == 0 {
				err = cmp.Or(err, io.ErrShortBuffer)
			}
		}
		if err != nil {
			t.Fatal(err)
		}
	}, conn
}

func http1Requests() (next func() []byte) {
	request := []byte("GET /news?page=2 HTTP/1.1\r\nHost: example.org\r\n")
	for field := range slices.Chunk(browserFields, 2) {
		request = fmt.Appendf(request, "%s: %s\r\n", field[0], field[1])
	}
	request = append(request, "\r\n"...)
	return func() []byte { return request }
}

func http2Requests(t testing.TB, conn net.Conn) (next func() []byte) {
	_, err := io.WriteString(conn, http2.ClientPreface)
	framer := http2.NewFramer(conn, nil)
	check(t, errors.Join(err, framer.WriteSettings(), framer.WriteWindowUpdate(0, 1<<30)))
	var block, frame bytes.Buffer
	encoder, framer := hpack.NewEncoder(&block), http2.NewFramer(&frame, nil)
	fields := append([]string{":method", "GET", ":scheme", "https", ":authority", "example.org", ":path", "/news?page=2"}, browserFields...)
	stream := uint32(1)
	return func() []byte {
		block.Reset()
		frame.Reset()
		for i := 0; i < len(fields); i += 2 {
			_ = encoder.WriteField(hpack.HeaderField{Name: fields[i], Value: fields[i+1]}) // A buffer cannot fail.
		}
		_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: block.Bytes(), EndStream: true, EndHeaders: true}) // Likewise.
		stream += 2
		return frame.Bytes()
	}
}

func TestAProxiedRequestAllocatesLittle(t *testing.T) {
	if testing.Short() {
		t.Skip("the race detector, which runs the short tests, makes pools lose what they hold")
	}
	addr := proxyToAPage(t)
	for protocol, most := range map[string]float64{"http/1.1": 4, "h2": 6} {
		fetch, conn := browse(t, addr, protocol)
		defer conn.Close()
		if got := testing.AllocsPerRun(2000, fetch); got > most {
			t.Errorf("%s: %v allocations, and the ceiling is %v", protocol, got, most)
		}
	}
}

// BenchmarkProxy also gives "make profile" what the compiler is to optimise.
func BenchmarkProxy(b *testing.B) {
	addr := proxyToAPage(b)
	for _, protocol := range []string{"http/1.1", "h2"} {
		b.Run(strings.ReplaceAll(protocol, "/", ""), func(b *testing.B) {
			fetch, conn := browse(b, addr, protocol)
			defer conn.Close()
			for b.ReportAllocs(); b.Loop(); {
				fetch()
			}
		})
	}
	// With -mutexprofile, this one shows where connections wait for each other.
	b.Run("parallel", func(b *testing.B) {
		b.SetParallelism(32)
		b.RunParallel(func(more *testing.PB) {
			fetch, conn := browse(b, addr, "http/1.1")
			defer conn.Close()
			for more.Next() {
				fetch()
			}
		})
	})
	b.Run("connections", func(b *testing.B) {
		for b.ReportAllocs(); b.Loop(); {
			fetch, conn := browse(b, addr, "http/1.1")
			fetch()
			conn.Close()
		}
	})
}

package e2e

import (
	"bytes"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quic-go/qpack"
	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/quicvarint"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
)

var smuggling = flag.Bool("smuggling", false, "try to smuggle requests to nginx, Apache and Node")

// hidden names a client that hv-edge would replace, had it read this as a request.
const hidden = "GET /hidden HTTP/1.1\r\nHost: a\r\nX-Real-Ip: 6.6.6.6\r\n\r\n"

// Each server logs the client that a request names, and its target. It answers /next with 204, and keeps the connection.
var smugglingTargets = map[string]struct{ command, config string }{
	"nginx": {"nginx -c DIR/server", `daemon off; master_process off; pid DIR/pid; error_log stderr; events {}
		http { log_format brief '$http_x_real_ip $request_uri'; access_log DIR/seen brief; underscores_in_headers on; client_body_temp_path DIR/body;
			server { listen 127.0.0.1:8080; location / { return 200; } location = /next { return 204; } } }`},
	"apache2": {"apache2 -X -f DIR/server", `LoadModule mpm_event_module /usr/lib/apache2/modules/mod_mpm_event.so
		LoadModule authz_core_module /usr/lib/apache2/modules/mod_authz_core.so
		LoadModule alias_module /usr/lib/apache2/modules/mod_alias.so
		ServerName a
		ServerRoot DIR
		DocumentRoot DIR
		PidFile DIR/pid
		ErrorLog DIR/errors
		User nobody
		Group nogroup
		Listen 127.0.0.1:8080
		HttpProtocolOptions Unsafe
		CustomLog DIR/seen "%{X-Real-Ip}i %U"
		Redirect 204 /next
		`},
	"node": {"node DIR/server", `require("http").createServer({insecureHTTPParser: true}, (request, response) => {
			require("fs").appendFileSync("DIR/seen", request.headers["x-real-ip"] + " " + request.url + "\n");
			request.resume().on("end", () => response.writeHead(request.url == "/next" ? 204 : 200).end());
		}).listen(8080, "127.0.0.1")`},
}

// textAttempts pairs each way to frame a body, or to seem to, with bodies that hide a request from one reading or the other.
func textAttempts() (attempts []string) {
	chunks := "0\r\n\r\n" + hidden
	bodies := []string{
		hidden, chunks, fmt.Sprintf("%x\r\n%s\r\n0\r\n\r\n", len(hidden), hidden), "2;\nxx\r\n" + fmt.Sprintf("%x\r\n%s\r\n0\r\n\r\n", len(chunks), chunks),
		"10000000000000000\r\n\r\n" + hidden, "0\r\nContent-Length: 5\r\n\r\n" + hidden, "1\r\nxx" + chunks,
	}
	for _, start := range []string{"POST / HTTP/1.1", "GET / HTTP/1.1", "HEAD / HTTP/1.1", "POST / HTTP/1.0\r\nConnection: keep-alive"} {
		for _, framing := range []string{
			"Content-Length: N", "Content-Length: 0N", "Content-Length: +N", "Content-Length: N, N", "Content-Length: 0\r\nContent-Length: N",
			"Content-Length : N", "Content_Length: N", "Content-Length:\r\n N", "A: b\rContent-Length: N", "A: b\nContent-Length: N",
			"Content-Length: N\r\nConnection: content-length", "Content-Length: N\r\nExpect: 100-continue", "Content-Length: N\r\nUpgrade: h2c\r\nConnection: upgrade",
			"Content-Length: N\r\nUpgrade: websocket\r\nConnection: upgrade", "Transfer-Encoding: chunked", "Transfer-Encoding:\tCHUNKED",
			"Transfer-Encoding: chunked\r\nConnection: transfer-encoding", "Content-Length: N\r\nTransfer-Encoding: chunked",
			"Content-Length: N\r\nTransfer_Encoding: chunked", "Content-Length: N\r\nTransfer-Encoding: \vchunked", "Content-Length: N\r\nTransfer-Encoding: identity",
			"Content-Length: N\r\n Transfer-Encoding: chunked", "Transfer-Encoding: chunked\r\nTransfer-Encoding: identity",
		} {
			for _, body := range bodies {
				length := strings.NewReplacer("CHUNKED", "CHUNKED", "N", fmt.Sprint(len(body)))
				attempts = append(attempts, start+"\r\nHost: a\r\n"+length.Replace(framing)+"\r\n\r\n"+body)
			}
		}
	}
	return attempts
}

// framedAttempts are header blocks. Each is followed by the hidden request as its body.
func framedAttempts() (attempts [][]string) {
	const rest = " HTTP/1.1\r\nHost: a\r\n\r\n" + hidden + "GET /"
	for _, method := range []string{http.MethodPost, http.MethodGet} {
		plain := []string{":method", method, ":scheme", "https", ":authority", "a", ":path", "/"}
		for _, more := range [][]string{
			{}, {"content-length", "0"}, {"content-length", "1"}, {"content-length", "999"}, {"content-length", fmt.Sprint(len(hidden))}, {"transfer-encoding", "chunked"},
			{"a", "b\r\n\r\n" + hidden}, {"a: b\r\n\r\n" + hidden + "c", "d"}, {"a", "b\ncontent-length: 0"}, {"host", "a\r\n\r\n" + hidden},
		} {
			attempts = append(attempts, slices.Concat(plain, more))
		}
		for at := 1; at < len(plain); at += 2 {
			attempts = append(attempts, slices.Replace(slices.Clone(plain), at, at+1, plain[at]+rest))
		}
	}
	return attempts
}

func TestNoRequestIsSmuggled(t *testing.T) {
	if !*smuggling {
		t.Skip("needs -smuggling; make test-long runs it")
	}
	for program, target := range smugglingTargets {
		t.Run(program, func(t *testing.T) {
			l := newLab(t, program)
			inDir := strings.NewReplacer("DIR", l.Dir).Replace
			check(t, os.WriteFile(inDir("DIR/server"), []byte(inDir(target.config)), 0o644))
			launch(t, l.Host, program, strings.Fields(inDir(target.command))[1:]...)
			r := install(t, l, public)
			r.awaitPort(l.Host, "127.0.0.1:8080")
			check(t, r.Start("--upstream", "http://127.0.0.1:8080"))
			v := r.visitor("198.51.100.7")
			r.do("allow add " + v.Addr.String())
			seen := func() string {
				log, _ := os.ReadFile(filepath.Join(l.Dir, "seen")) // It may not be there yet.
				return string(log)
			}

			// The next visitor gets the same upstream connection, if that was kept, and must get its own answer.
			next, tried := r.browser(v, 1), 0
			after := func(attempt any) {
				tried++
				if p, err := next.fetch("/next"); err != nil || p.status != http.StatusNoContent {
					t.Errorf("after %q, the next request got %d, %v", attempt, p.status, err)
				}
			}
			for _, text := range textAttempts() {
				r.sendText(v, text)
				after(text)
			}
			for _, fields := range framedAttempts() {
				r.sendHTTP2(v, fields)
				after(fields)
				r.sendHTTP3(v, fields)
				after(fields)
			}
			r.eventually("every answer is logged", func() bool { return strings.Count(seen(), "/next\n") == tried })
			for line := range strings.Lines(seen()) {
				if strings.Contains(line, "6.6.6.6") || strings.Contains(line, "/hidden") && !strings.HasPrefix(line, v.Addr.String()) {
					t.Errorf("smuggled: %q", line)
				}
			}
			t.Logf("%d attempts, which brought the server %d requests", tried, strings.Count(seen(), "\n")-tried)

			direct, err := l.Host.Dialer(netip.Addr{})(t.Context(), "tcp", "127.0.0.1:8080")
			check(t, err)
			defer direct.Close()
			_, err = io.WriteString(direct, "GET / HTTP/1.1\r\nHost: a\r\n\r\n"+hidden)
			check(t, err)
			r.eventually("a request that does get past shows in the log", func() bool { return strings.Contains(seen(), "6.6.6.6 /hidden") })
		})
	}
}

func (r *rig) dialFor(v *lab.Visitor, protocol string) *tls.Conn {
	socket, err := v.Connect(r.Context())
	check(r.T, err)
	check(r.T, socket.SetDeadline(time.Now().Add(10*time.Second)))
	return tls.Client(socket, &tls.Config{InsecureSkipVerify: true, NextProtos: []string{protocol}})
}

// In these three, any end of the exchange will do.

func (r *rig) sendText(v *lab.Visitor, text string) {
	conn := r.dialFor(v, "http/1.1")
	defer conn.Close()
	_, err := io.WriteString(conn, text)
	check(r.T, err)
	_ = conn.CloseWrite()
	_, _ = io.Copy(io.Discard, conn)
}

func (r *rig) sendHTTP2(v *lab.Visitor, fields []string) {
	conn := r.dialFor(v, "h2")
	defer conn.Close()
	var block bytes.Buffer
	encoder, frames := hpack.NewEncoder(&block), bytes.NewBufferString(http2.ClientPreface)
	for f := range slices.Chunk(fields, 2) {
		check(r.T, encoder.WriteField(hpack.HeaderField{Name: f[0], Value: f[1]}))
	}
	framer := http2.NewFramer(frames, conn)
	check(r.T, errors.Join(framer.WriteSettings(),
		framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndHeaders: true}), framer.WriteData(1, true, []byte(hidden))))
	_, err := frames.WriteTo(conn)
	for check(r.T, err); ; {
		if f, err := framer.ReadFrame(); err != nil || f.Header().Type == http2.FrameHeaders || f.Header().Type == http2.FrameRSTStream {
			return
		}
	}
}

func (r *rig) sendHTTP3(v *lab.Visitor, fields []string) {
	var socket *net.UDPConn
	check(r.T, r.lab.World.Do(func() (err error) {
		socket, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(v.Addr, 0)))
		return err
	}))
	defer socket.Close()
	conn, err := quic.Dial(r.Context(), socket, net.UDPAddrFromAddrPort(v.Target), &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h3"}}, nil)
	check(r.T, err)
	defer func() { _ = conn.CloseWithError(0x100, "") }()
	var block bytes.Buffer
	encoder := qpack.NewEncoder(&block)
	for f := range slices.Chunk(fields, 2) {
		check(r.T, encoder.WriteField(qpack.HeaderField{Name: f[0], Value: f[1]}))
	}
	stream, err := conn.OpenStream()
	check(r.T, err)
	const data, headers = 0, 1
	frames := append(quicvarint.Append([]byte{headers}, uint64(block.Len())), block.Bytes()...)
	_, _ = stream.Write(append(quicvarint.Append(append(frames, data), uint64(len(hidden))), hidden...))
	_ = stream.Close()
	_, _ = io.Copy(io.Discard, stream)
}

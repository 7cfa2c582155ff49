package e2e

import (
	"bufio"
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/netip"
	"net/textproto"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/quic-go/quic-go/http3"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
)

var exchanges = flag.Int("exchanges", 0, "how many generated requests to send through both hv-edge and nginx")

const (
	nginxPort        = 8443
	exchangePatience = 10 * time.Second
	// comparedNginx streams, and names the client, as hv-edge does. The rest is nginx's defaults.
	comparedNginx = `
daemon off; master_process off; pid DIR/nginx.pid; error_log stderr crit;
events {}
http {
	access_log off;
	client_body_temp_path DIR/body; proxy_temp_path DIR/proxy; fastcgi_temp_path DIR/fastcgi; uwsgi_temp_path DIR/uwsgi; scgi_temp_path DIR/scgi;
	server {
		listen 8443 ssl http2;
		ssl_certificate DIR/album.pem; ssl_certificate_key DIR/album.pem;
		location / {
			proxy_pass http://` + siteAddr + `;
			proxy_http_version 1.1; proxy_buffering off; proxy_request_buffering off; proxy_redirect off;
			proxy_set_header Connection "";
			proxy_set_header Host $http_host; proxy_set_header X-Forwarded-Host $http_host;
			proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Real-IP $remote_addr; proxy_set_header X-Forwarded-Proto https;
		}
	}
}`
)

// view is what the two ends saw of an exchange, by aspect, such as "request target" or "response field etag".
// It leaves out what HTTP gives no meaning: the case of names, the order of different fields, and how a body is framed.
type view map[string]string

func (v view) addFields(kind string, lines []string) {
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ":")
		switch name = strings.ToLower(name); name {
		case "connection", "transfer-encoding":
		default:
			v[kind+" "+name] += "<" + strings.Trim(value, " \t") + ">"
		}
	}
}

func (v view) addHeader(kind string, header http.Header) {
	for name, values := range header {
		for _, value := range values {
			v.addFields(kind, []string{name + ":" + value})
		}
	}
}

func (v view) addBody(side string, body []byte, err error) {
	if v[side+" body"] = digest(body); err != nil {
		v[side+" body"] = "cut short"
	}
	if length := side + " field content-length"; v[length] == fmt.Sprintf("<%d>", len(body)) {
		delete(v, length)
	}
}

// readLines reads up to an empty line. Unlike net/http, it mends nothing.
func readLines(r *bufio.Reader) (lines []string, err error) {
	for {
		line, err := r.ReadString('\n')
		if line = strings.TrimSuffix(line, "\r\n"); line == "" || err != nil {
			return lines, err
		}
		lines = append(lines, line)
	}
}

// readMessage reads the body that follows these fields. Without framing, it is what remains of unframed.
func (v view) readMessage(side string, fields []string, r *bufio.Reader, unframed io.Reader) {
	v.addFields(side+" field", fields)
	var body bytes.Buffer
	length, err := strconv.ParseInt(strings.Trim(v[side+" field content-length"], "<>"), 10, 64)
	switch {
	case slices.ContainsFunc(fields, func(f string) bool { return strings.EqualFold(f, "Transfer-Encoding: chunked") }):
		if _, err = io.Copy(&body, httputil.NewChunkedReader(r)); err == nil {
			fields, err = readLines(r)
			v.addFields(side+" trailer", fields)
		}
	case err == nil:
		_, err = io.CopyN(&body, r, length)
	default:
		_, err = io.Copy(&body, unframed)
	}
	v.addBody(side, body.Bytes(), err)
}

// scriptedUpstream gives the current exchange's response to any request, and notes what it saw.
type scriptedUpstream struct {
	mutex    sync.Mutex
	exchange *exchange
	seen     view
}

func (u *scriptedUpstream) serve(conn net.Conn) {
	defer conn.Close()
	r := bufio.NewReader(conn)
	head, err := readLines(r)
	if err != nil || len(head) == 0 {
		return
	}
	u.mutex.Lock()
	e, seen := u.exchange, u.seen
	seen["request line"] += head[0]
	seen.readMessage("request", head[1:], r, http.NoBody)
	u.mutex.Unlock()
	response := e.response
	response.fields = append([]string{"Connection: close"}, response.fields...)
	_, _ = conn.Write(append([]byte(e.interim), response.wire("HTTP/1.1 "+e.status, e.responseHasBody())...))
}

// observe runs an exchange through a proxy.
func (u *scriptedUpstream) observe(e *exchange, send func(*exchange, view) error) view {
	seen, atClient := view{}, view{}
	u.mutex.Lock()
	u.exchange, u.seen = e, seen
	u.mutex.Unlock()
	start := time.Now()
	if err := send(e, atClient); time.Since(start) >= exchangePatience {
		atClient["response status"] = "a hang"
	} else if err != nil {
		atClient["response status"] = "none"
	}
	u.mutex.Lock()
	defer u.mutex.Unlock()
	maps.Copy(atClient, seen)
	return atClient
}

// sender returns a client of the proxy at v's target. Without HTTP/3 there, it uses HTTP/2 instead.
func (r *rig) sender(v *lab.Visitor, hasHTTP3 bool) func(*exchange, view) error {
	browsers := map[int]*browser{}
	return func(e *exchange, seen view) error {
		ctx, cancel := context.WithTimeout(r.Context(), exchangePatience)
		defer cancel()
		if e.overHTTP1() {
			return e.sendAsText(ctx, v, seen)
		}
		major := 2
		if hasHTTP3 && e.protocol == "HTTP/3" {
			major = 3
		}
		if browsers[major] == nil {
			browsers[major] = r.browser(v, major)
			switch transport := browsers[major].client.Transport.(type) {
			case *http.Transport:
				transport.DisableCompression = true
			case *http3.Transport:
				transport.DisableCompression = true
			}
		}
		err := e.sendInFrames(ctx, browsers[major].client.Transport, v.Target, seen)
		if err != nil {
			// Its socket cannot carry a second QUIC connection.
			browsers[major].close()
			delete(browsers, major)
		}
		return err
	}
}

func (e *exchange) sendAsText(ctx context.Context, v *lab.Visitor, seen view) error {
	conn, err := v.ConnectTLS(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	// A refusal may come before all is written.
	go func() { _, _ = conn.Write(e.request.wire(e.method+" "+e.target+" "+e.protocol, true)) }()
	for r := bufio.NewReader(conn); ; {
		head, err := readLines(r)
		if err != nil || len(head) == 0 {
			return io.ErrUnexpectedEOF
		}
		_, status, _ := strings.Cut(head[0], " ")
		code, reason, _ := strings.Cut(status, " ")
		if strings.HasPrefix(code, "1") {
			seen["response interim"] += code
			continue
		}
		seen["response status"], seen["response reason"] = code, reason
		if e.method == http.MethodHead || code == "204" || code == "304" {
			seen.addFields("response field", head[1:])
			seen.addBody("response", nil, nil)
		} else {
			seen.readMessage("response", head[1:], r, r)
		}
		return nil
	}
}

func (e *exchange) sendInFrames(ctx context.Context, transport http.RoundTripper, proxy netip.AddrPort, seen view) error {
	request := &http.Request{Method: e.method, Header: http.Header{}}
	for _, field := range e.request.fields {
		switch name, value, _ := strings.Cut(field, ":"); name {
		case "Host":
			request.Host = strings.TrimSpace(value)
		case "Content-Length", "Transfer-Encoding":
			if request.ContentLength = int64(len(e.request.body)); e.request.chunked {
				request.ContentLength = -1
			}
		default:
			request.Header.Add(name, strings.TrimSpace(value))
		}
	}
	if request.ContentLength != 0 {
		request.Body = io.NopCloser(bytes.NewReader(e.request.body))
	}
	// An opaque URL is sent as written.
	request.URL = &url.URL{Scheme: "https", Host: proxy.String(), Opaque: "//" + request.Host + e.target}
	response, err := transport.RoundTrip(request.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		Got1xxResponse: func(code int, _ textproto.MIMEHeader) error {
			seen["response interim"] += strconv.Itoa(code)
			return nil
		},
	})))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	seen["response status"] = strconv.Itoa(response.StatusCode)
	seen.addHeader("response field", response.Header)
	seen.addHeader("response trailer", response.Trailer)
	seen.addBody("response", body, err)
	return nil
}

func TestComparedWithNginx(t *testing.T) {
	if *exchanges == 0 {
		t.Skip("needs -exchanges; make test-long runs it")
	}
	w := newTown(t, "nginx")
	upstream, listener := &scriptedUpstream{}, listenIn(t, w.lab.Host, siteAddr)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go upstream.serve(conn)
		}
	}()
	config := filepath.Join(w.lab.Dir, "nginx.conf")
	check(t, os.WriteFile(config, []byte(strings.ReplaceAll(comparedNginx, "DIR", w.lab.Dir)), 0o600))
	launch(t, w.lab.Host, "nginx", "-c", config)
	w.awaitPort(w.lab.Host, fmt.Sprint("127.0.0.1:", nginxPort))
	v := w.visitor(families["ipv4"].good)
	// It sends hundreds of malformed requests, and the subject here is not whether that earns a ban.
	w.do("allow add " + v.Addr.String())
	toNginx := *v
	toNginx.Target = netip.AddrPortFrom(v.Target.Addr(), nginxPort)
	throughOurs, throughNginx := w.sender(v, true), w.sender(&toNginx, false)

	explained, reported, served := map[string]int{}, map[string]bool{}, 0
	for number := range *exchanges {
		e := newExchange(number)
		ours, theirs := upstream.observe(e, throughOurs), upstream.observe(e, throughNginx)
		if e.passed(ours) {
			served++
		}
		for _, d := range e.differences(ours, theirs) {
			if i := slices.IndexFunc(deliberateDifferences, func(known deliberate) bool { return known.covers(d) }); i >= 0 {
				explained[deliberateDifferences[i].name]++
			} else if kind := d.kind(); !reported[kind] {
				reported[kind] = true
				t.Errorf("exchange %d (%s) differs in %s: hv-edge %.100q, nginx %.100q\n%v", number, e.oddity, d.aspect, d.ours, d.theirs, e)
			}
		}
	}
	t.Logf("%d exchanges, of which %d passed through hv-edge; deliberate differences: %v", *exchanges, served, explained)
	if served < *exchanges/2 {
		t.Error("too few passed through for the comparison to mean anything")
	}
	met, listed := slices.Sorted(maps.Keys(explained)), slices.Sorted(maps.Keys(documentedUnder(t, "Differences from nginx")))
	if !slices.Equal(met, listed) {
		t.Errorf("the differences met are\n%q\nbut %s lists\n%q", met, conformancePage, listed)
	}
}

// passed reports whether the request reached the upstream, and its status came back.
func (e *exchange) passed(seen view) bool {
	return seen["request line"] != "" && seen["response status"] == e.status[:3]
}

// sent is the view through a proxy that changes nothing.
func (e *exchange) sent() view {
	v := view{"request line": e.method + " " + e.target + " HTTP/1.1", "response status": e.status[:3]}
	if e.overHTTP1() {
		v["response reason"] = strings.TrimSpace(e.status[3:])
	}
	for side, m := range map[string]message{"request": e.request, "response": e.response} {
		v.addFields(side+" field", m.fields)
		v.addFields(side+" trailer", m.trailers)
		if side == "response" && !e.responseHasBody() {
			m.body = nil
		}
		if m.cut > 0 {
			v.addBody(side, nil, io.ErrUnexpectedEOF)
		} else {
			v.addBody(side, m.body, nil)
		}
	}
	return v
}

// difference is one aspect of an exchange: as hv-edge passed it on, as nginx did, and as it was sent.
type difference struct {
	*exchange
	aspect, ours, theirs, original string
}

// kind is the same for differences that probably have one cause.
func (d difference) kind() string {
	if d.in("outcome") {
		return d.oddity + d.ours
	}
	return d.aspect + d.protocol
}

func (e *exchange) differences(ours, theirs view) (found []difference) {
	outcome := func(seen view) string {
		switch {
		case e.passed(seen):
			return "passed"
		case seen["request line"] == "":
			return "refused with " + seen["response status"]
		}
		return "answered with " + seen["response status"]
	}
	// A stream's reset may overtake its headers.
	if e.response.cut > 0 && outcome(ours) == "answered with none" {
		return nil
	}
	// The proxies' own error pages are not compared.
	if outcome(ours) != outcome(theirs) && (e.response.cut == 0 || !e.passed(ours)) {
		found = append(found, difference{e, "outcome", outcome(ours), outcome(theirs), "passed"})
	}
	if !e.passed(ours) {
		return found
	}
	sent := e.sent()
	if !e.passed(theirs) {
		// With nothing of nginx's to compare with, the request line and the bodies must still be whole.
		theirs = maps.Clone(ours)
		for _, aspect := range []string{"request line", "request body", "response body"} {
			theirs[aspect] = sent[aspect]
		}
	}
	aspects := maps.Clone(ours)
	maps.Copy(aspects, theirs)
	for _, aspect := range slices.Sorted(maps.Keys(aspects)) {
		if ours[aspect] != theirs[aspect] {
			found = append(found, difference{e, aspect, ours[aspect], theirs[aspect], sent[aspect]})
		}
	}
	return found
}

package web

import (
	"errors"
	"io"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/hv-edge/hv-edge/edge/internal/message"
)

// callHandler gives the request to an upstream in this process, such as the node.
func (x *exchange) callHandler(handler http.Handler) {
	from := &x.request
	r := (&http.Request{
		Method: from.Method, URL: from.URL(), RequestURI: from.RequestURI, Host: from.Host, Close: from.Close,
		Proto: from.Protocol(), ProtoMajor: from.Major, ProtoMinor: from.Minor, RemoteAddr: from.RemoteAddr, TLS: &x.conn.tls,
		Header: make(http.Header, len(from.Header)), ContentLength: from.ContentLength, Body: http.NoBody,
	}).WithContext(x.Context())
	if from.Header.CopyTo(r.Header); from.ContentLength != 0 {
		r.Trailer = http.Header{}
		r.Body = handlerBody{from, r.Trailer}
	}
	if from.ContentLength < 0 && from.Major == 1 {
		r.TransferEncoding = []string{"chunked"}
	}
	w := &responseWriter{x, http.Header{}}
	x.shared.Store(true)
	handler.ServeHTTP(w, r)
	w.WriteHeader(http.StatusOK)
	x.SetTrailer(w.trailer())
}

// handlerBody is a request's body, which fills in the trailers at its end.
type handlerBody struct {
	request *message.Request
	trailer http.Header
}

func (b handlerBody) Read(p []byte) (int, error) {
	n, err := b.request.Body.Read(p)
	if errors.Is(err, io.EOF) && len(b.trailer) == 0 {
		b.request.Trailer.CopyTo(b.trailer)
	}
	return n, err
}

// Close leaves the rest of the body to the protocol.
func (handlerBody) Close() error { return nil }

// responseWriter is an exchange as an [http.ResponseWriter], an [http.Flusher] and an [http.Hijacker].
type responseWriter struct {
	*exchange
	fields http.Header
}

func (w *responseWriter) Header() http.Header { return w.fields }

func (w *responseWriter) WriteHeader(status int) {
	if w.status == 0 {
		header := make(message.Header, 0, 8)
		// The verdict is never sent, and stands whatever its reason holds.
		header.Add(verdictHeader, w.fields.Get(verdictHeader))
		header.AddMap(w.fields)
		_, typed := w.fields["Content-Type"]
		w.guessesType = !typed && !header.Has("Content-Encoding")
		w.WriteHead(status, header)
	}
}

func (w *responseWriter) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	return w.exchange.Write(p)
}

func (w *responseWriter) Flush() { _ = w.FlushError() } // The next write fails too.

// FlushError is how http.ResponseController flushes.
func (w *responseWriter) FlushError() error {
	w.WriteHeader(http.StatusOK)
	return w.flush()
}

// trailer collects the headers that were announced as trailers, or have net/http's prefix for them.
func (w *responseWriter) trailer() (trailer message.Header) {
	for key, values := range w.fields {
		if name, prefixed := strings.CutPrefix(key, http.TrailerPrefix); prefixed || httpguts.HeaderValuesContainsToken(w.fields["Trailer"], name) {
			trailer.AddMap(http.Header{name: values})
		}
	}
	return trailer
}

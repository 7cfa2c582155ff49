package upstream

import (
	"errors"
	"io"
	"net/http"
	"sync"

	"github.com/hv-edge/hv-edge/edge/internal/message"
)

type copyBuffer [32 << 10]byte

var spareBuffers = sync.Pool{New: func() any { return new(copyBuffer) }}

// relay passes a response to the client, and reports whether all of it was read.
func (p *Proxy) relay(w http.ResponseWriter, r *http.Request, response *http.Response) (whole bool) {
	header, client := w.Header(), http.NewResponseController(w)
	// Without the key, a server guesses a type.
	header["Content-Type"] = nil
	p.copyHeader(header, response)
	w.WriteHeader(response.StatusCode)

	buffer := spareBuffers.Get().(*copyBuffer)
	defer spareBuffers.Put(buffer)
	for !whole {
		n, err := response.Body.Read(buffer[:])
		if whole = errors.Is(err, io.EOF); n > 0 {
			if _, err := w.Write(buffer[:n]); err != nil {
				return whole
			}
		}
		if err != nil && !whole {
			if _ = client.Flush(); r.Context().Value(http.ServerContextKey) == nil {
				return whole
			}
			// Part of a body must not pass for the whole.
			panic(http.ErrAbortHandler)
		}
	}
	delete(response.Trailer, verdictHeader)
	for name, values := range response.Trailer {
		// A response that is still held back would be given a length, and lose its trailers.
		_ = client.Flush()
		header[http.TrailerPrefix+name] = values
	}
	return true
}

// tunnel joins the client to a link that has switched protocols, until both have finished or one fails.
func (x *exchange) tunnel() error {
	conn, client, err := http.NewResponseController(x.w).Hijack()
	if err != nil {
		return err
	}
	defer conn.Close()
	header := http.Header{"Connection": {"Upgrade"}, "Upgrade": x.response.Header["Upgrade"]}
	x.proxy.copyHeader(header, x.response)
	message.WriteStatus(client.Writer, http.StatusSwitchingProtocols)
	if message.WriteFields(client.Writer, header); client.Flush() == nil {
		finished := make(chan bool, 2)
		go func() { finished <- pass(conn, x.link.in) }()
		go func() { finished <- pass(x.link, client.Reader) }()
		if <-finished {
			<-finished
		}
	}
	return nil
}

// pass copies one direction, and reports whether it could pass on the end as a half-close.
func pass(to io.Writer, from io.Reader) bool {
	_, err := io.Copy(to, from)
	half, can := to.(interface{ CloseWrite() error })
	return err == nil && can && half.CloseWrite() == nil
}

package upstream

import (
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/message"
)

// relay passes a response to the client, and reports whether all of it was read.
func (p *Proxy) relay(c Client, response *message.Response) (whole bool) {
	c.WriteHead(response.Status, p.forClient(response))
	var buffer copyBuffer
	defer buffer.release()
	for !whole {
		data, err := buffer.read(response.Body)
		if whole = errors.Is(err, io.EOF); len(data) > 0 {
			if _, err := c.Write(data); err != nil {
				return whole
			}
		}
		if err != nil && !whole {
			c.Flush()
			c.Reset()
			return false
		}
	}
	if response.Trailer.Delete(verdictHeader); len(response.Trailer) > 0 {
		c.SetTrailer(response.Trailer)
	}
	return true
}

// tunnel joins the client to a link that has switched protocols, until both have finished or one fails.
func (x *exchange) tunnel() error {
	conn, client, err := x.client.Hijack()
	if err != nil {
		return err
	}
	defer conn.Close()
	x.link.waitUntil(time.Time{})
	x.link.writeTimeout = x.proxy.config.Timeout
	header := message.Header{{Name: "Connection", Value: "Upgrade"}, {Name: "Upgrade", Value: x.link.response.Header.Get("Upgrade")}}
	header = append(header, x.proxy.forClient(&x.link.response)...)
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

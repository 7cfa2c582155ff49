package web

import (
	"cmp"
	"crypto/tls"

	"github.com/exaring/ja4plus"

	"github.com/hv-edge/hv-edge/edge/control"
)

// clues are what a connection remembers in case it offends. They are under its lock.
type clues struct {
	fingerprint string
	// sent is how its input began, until a request has been read. What comes later could be part of a body.
	sent string
	// fault is what was wrong with a request.
	fault string
}

func (c *conn) noteSent(data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clues.sent = string(data[:min(len(data), 100)])
}

// noteFingerprint takes JA4's first letter, t or q, which the library cannot tell for QUIC.
func (c *conn) noteFingerprint(transport string, hello *tls.ClientHelloInfo) {
	fingerprint := transport + ja4plus.JA4(hello)[1:]
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clues.fingerprint = fingerprint
}

// noteQUICHello is tls.Config.GetConfigForClient.
func noteQUICHello(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	if q, ok := hello.Context().Value(quicLinkKey{}).(*quicLink); ok {
		q.conn.noteFingerprint("q", hello)
	}
	return nil, nil
}

// Testify implements [guard.Witness], with the latest of the requests in flight.
func (c *conn) Testify() control.Evidence {
	sample := c.Link.Sample()
	c.mu.Lock()
	defer c.mu.Unlock()
	e := control.Evidence{
		Port: int(c.Local.Port()), Fingerprint: c.clues.fingerprint, Sent: c.clues.sent, Detail: c.clues.fault,
		KernelRTT: sample.KernelRTT.Seconds() * 1000, AppRTT: cmp.Or(sample.AppRTT, sample.TransportRTT).Seconds() * 1000,
	}
	for _, x := range c.exchanges {
		if !x.isForwarded() {
			e.Method, e.Path, e.UserAgent = x.request.Method, x.request.RequestURI, x.userAgent
		}
	}
	return e
}

// Testify implements [guard.Witness]. A proxy's handshake and round trips say nothing about its client.
func (x *exchange) Testify() control.Evidence {
	e := control.Evidence{Port: int(x.conn.Local.Port())}
	if !x.isForwarded() {
		e = x.conn.Testify()
	}
	e.Method, e.Path, e.UserAgent = x.request.Method, x.request.RequestURI, x.userAgent
	return e
}

package listener

import (
	"bufio"
	"errors"
	"io"
	"net/netip"
	"time"

	"github.com/pires/go-proxyproto"

	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
)

// LongestProxyHeader is in bytes.
const LongestProxyHeader = 16 + 4096

// acceptFromProxy takes a connection that must begin with a PROXY protocol header.
func (l *Listener) acceptFromProxy(service *Service, sock Socket, peer netip.AddrPort) {
	refuse := func(why string) {
		sock.Reset()
		l.Journal.Totals.ProxyRefused.Add(1)
		l.Journal.Record(time.Now(), l.Guard.Source(peer.Addr()), events.Refused, why)
	}
	now := time.Now()
	if !l.Guard.Trusts(now, peer.Addr()) {
		refuse("not a trusted proxy")
		return
	}
	if !l.proxyHeaders.TryAcquire(1) {
		refuse("too many PROXY headers awaited")
		return
	}
	l.tasks.Go(func() {
		client, askedPort, early, err := readProxyHeader(sock, now.Add(l.Limits.Host().ProxyHeaderTimeout))
		l.proxyHeaders.Release(1)
		switch {
		case err != nil:
			refuse("no valid PROXY header")
		case client.IsValid():
			l.screen(service, WithPrefix(sock, early), client, askedPort, guard.ProxyHeader)
		default:
			l.screen(service, WithPrefix(sock, early), peer, 0, guard.Direct)
		}
	})
}

// readProxyHeader returns the client that the header names, which is the zero
// address if the proxy names none, and what was read beyond the header.
func readProxyHeader(sock Socket, deadline time.Time) (client netip.AddrPort, askedPort uint16, early []byte, err error) {
	if err := sock.SetReadDeadline(deadline); err != nil {
		return client, 0, nil, err
	}
	reader := bufio.NewReaderSize(io.LimitReader(sock, LongestProxyHeader), LongestProxyHeader)
	header, err := proxyproto.Read(reader)
	if err != nil {
		return client, 0, nil, err
	}
	// A client that reached the proxy over UDP has an address too; one on a unix socket has none.
	if _, _, ok := header.IPs(); ok && header.Command.IsProxy() {
		client, askedPort = Endpoint(header.SourceAddr), Endpoint(header.DestinationAddr).Port()
	}
	early, err = reader.Peek(reader.Buffered())
	return client, askedPort, early, errors.Join(err, sock.SetReadDeadline(time.Time{}))
}

package front

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/pires/go-proxyproto"

	"github.com/hv-edge/hv-edge/edge/internal/address"
	"github.com/hv-edge/hv-edge/edge/internal/journal"
)

const (
	longestProxyHeader = 232
	mostForwardingHops = 32
)

// acceptFromProxy takes a connection that must begin with a PROXY protocol header.
func (s *Server) acceptFromProxy(now time.Time, tcp *net.TCPConn, peer netip.AddrPort) {
	refuse := func(why string) {
		reset(tcp)
		s.Counters.ProxyRefused.Add(1)
		s.Journal.Record(time.Now(), s.Guard.Source(peer.Addr()), journal.Refused, why)
	}
	if !s.Guard.Trusts(now, peer.Addr()) {
		refuse("not a trusted proxy")
		return
	}
	if !s.proxyHeaders.TryAcquire(1) {
		refuse("too many PROXY headers awaited")
		return
	}
	s.tasks.Go(func() {
		client, early, err := readProxyHeader(tcp, now.Add(s.Limits.Host().ProxyHeaderTimeout))
		s.proxyHeaders.Release(1)
		if err != nil {
			refuse("no valid PROXY header")
			return
		}
		proceed := func(from primed) { s.admitProxied(from, peer, client) }
		if from := (primed{tcp, early}); !s.lobby.screen(s, from, proceed) {
			proceed(from)
		}
	})
}

func (s *Server) admitProxied(from primed, peer, client netip.AddrPort) {
	c, admit, now := s.newConn(), s.Guard.AdmitProxied, time.Now()
	if !client.IsValid() {
		client, admit = peer, s.Guard.Admit
	}
	s.makeRoom(now, client.Addr())
	if !c.admitted(now, admit(now, client.Addr(), &c.slot)) {
		reset(from.TCPConn)
		return
	}
	sock := c.openSocket(now, &socket{primed: from, proxied: true}, client)
	// Shutting down closes only what was registered by then.
	if s.stopping.Load() {
		c.end(s.Guard.Undo, true)
		return
	}
	sock.handshake()
}

// readProxyHeader returns the client that the header names, which is the zero
// address if the proxy speaks for itself, and what was read beyond the header.
func readProxyHeader(tcp *net.TCPConn, deadline time.Time) (client netip.AddrPort, early []byte, err error) {
	if err := tcp.SetReadDeadline(deadline); err != nil {
		return client, nil, err
	}
	reader := bufio.NewReaderSize(io.LimitReader(tcp, longestProxyHeader), longestProxyHeader)
	header, err := proxyproto.Read(reader)
	if err != nil {
		return client, nil, err
	}
	// A client that reached the proxy over UDP has an address too; one on a unix socket has none.
	if _, _, ok := header.IPs(); ok && header.Command.IsProxy() {
		client = endpoint(header.SourceAddr)
	}
	early, err = reader.Peek(reader.Buffered())
	return client, early, errors.Join(err, tcp.SetReadDeadline(time.Time{}))
}

// forwardedClient reads X-Forwarded-For from the right, where trusted proxies
// wrote it, up to the first hop that is not one of them. What stands further left
// is that client's own invention. It returns the zero address if no client is named.
func forwardedClient(header http.Header, trusted func(netip.Addr) bool) (client netip.Addr) {
	hops := 0
	for _, line := range slices.Backward(header["X-Forwarded-For"]) {
		for line != "" {
			comma := strings.LastIndexByte(line, ',')
			text := strings.TrimSpace(line[comma+1:])
			if line = line[:max(0, comma)]; text == "" {
				continue
			}
			hop, ok := parseHop(text)
			if !ok {
				return client
			}
			client, hops = hop, hops+1
			if !trusted(hop) || hops == mostForwardingHops {
				return client
			}
		}
	}
	return client
}

// parseHop reads an address, with or without brackets and a port.
func parseHop(text string) (netip.Addr, bool) {
	if withPort, err := netip.ParseAddrPort(text); err == nil {
		return address.Canonical(withPort.Addr()), true
	}
	addr, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"))
	return address.Canonical(addr), err == nil
}

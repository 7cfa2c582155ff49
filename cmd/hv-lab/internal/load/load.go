// Package load runs the clients of the benchmarks, honest and hostile. Each job
// runs in a process of its own, inside the lab's world, and ends by itself.
package load

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
)

// Sources is the range that clients come from. The world must treat all of it as its own.
var Sources = netip.MustParsePrefix("10.0.0.0/8")

// Decoy is where an attack aims before it begins. The host must drop what is sent there.
var Decoy = netip.MustParseAddr("192.0.2.2")

var target = netip.AddrPortFrom(lab.Host4, lab.Port)

// Kind is what the clients of a job do.
type Kind string

// The kinds of job.
const (
	// Request keeps one request in flight for each client.
	Request Kind = "request"
	// Idle makes one request on each of many connections, reports, and holds them open.
	Idle Kind = "idle"
	// Visit connects once from each address, and leaves.
	Visit Kind = "visit"
	// Attack mixes a handshake flood, slow lorises and garbage.
	Attack Kind = "attack"
	// Scrape makes PerSecond requests, each on a new connection from the next client.
	Scrape Kind = "scrape"
	// Poll holds a long poll for each client, all from one address.
	Poll Kind = "poll"
	// Trickle keeps a slow upload going from each address.
	Trickle Kind = "trickle"
)

// Protocol is a version of HTTP, by its ALPN name.
type Protocol string

// The protocols.
const (
	HTTP1 Protocol = "http/1.1"
	HTTP2 Protocol = "h2"
	HTTP3 Protocol = "h3"
)

// Job is work for one process.
type Job struct {
	Kind Kind
	// Clients are numbered from First, and each has its own address.
	First, Clients int
	For            time.Duration
	// Protocol is HTTP/1.1 if empty.
	Protocol Protocol
	// Resume makes every connection after the first resume a TLS session, from tickets.
	Resume  bool
	tickets tls.ClientSessionCache
	// UploadBytes, unless zero, makes each request over HTTP/1.1 a PUT.
	UploadBytes int
	// Plain leaves TLS out.
	Plain bool
	// RequestsEach, if not zero, is how many requests a connection carries. The next comes from a new address.
	RequestsEach int
	// Stays keeps each client at its address. Spread puts neighbours in number far apart.
	Stays, Spread bool
	// Pause follows each request.
	Pause     time.Duration
	PerSecond int
	// Path is / if empty. With Names, the clients ask for that many hosts.
	Path  string
	Names int
	// Splits are the times at which one result of requests ends and the next begins.
	Splits []time.Duration
	// DecoyFor is how long an attack aims at the decoy first.
	DecoyFor time.Duration
	// BodyBytes is the size of a right answer.
	BodyBytes int
}

// Result is what a job saw.
type Result struct {
	Done, Failed int
	// Failure is an example.
	Failure           string
	Took, Median, P99 time.Duration
}

// Rate returns how much was done each second.
func (t Result) Rate() float64 { return float64(t.Done) / t.Took.Seconds() }

func (t *Result) count(err error) {
	if err == nil {
		t.Done++
	} else {
		t.Failed, t.Failure = t.Failed+1, err.Error()
	}
}

// Run does the job, and calls report once, and once more for each split.
func (j Job) Run(ctx context.Context, report func(Result) error) error {
	ctx, cancel := context.WithTimeout(ctx, j.For)
	defer cancel()
	if j.Resume {
		j.tickets = tls.NewLRUClientSessionCache(0)
	}
	switch j.Kind {
	case Request:
		return j.request(ctx, report)
	case Idle:
		return j.idle(ctx, report)
	case Visit:
		return report(j.visit(ctx))
	case Scrape:
		return report(j.scrape(ctx))
	case Poll:
		return report(j.poll(ctx))
	case Trickle:
		return report(j.trickle(ctx))
	case Attack:
		return report(j.attack(ctx))
	}
	return fmt.Errorf("there is no job of the kind %q", j.Kind)
}

// source spreads clients over subnets first, as on the internet.
func source(client int) netip.Addr {
	addr := Sources.Addr().As4()
	binary.BigEndian.PutUint16(addr[1:], uint16(client))
	addr[3] = 1 + byte(client>>16)
	return netip.AddrFrom4(addr)
}

func dial(ctx context.Context, client int, target netip.AddrPort) (net.Conn, error) {
	dialer := net.Dialer{KeepAlive: -1}
	conn, err := dialer.DialTCP(ctx, "tcp4", netip.AddrPortFrom(source(client), 0), target)
	if err != nil {
		return nil, err
	}
	// Sockets in TIME_WAIT would make each run slower than the last.
	return conn, conn.SetLinger(0)
}

// Package path tells a bad network from a bad actor, by setting what the kernel
// sees of a connection against how fast the application at the other end answers.
package path

import (
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/kernel/tcpinfo"
)

// Verdict describes a connection's path and peer.
type Verdict string

// The verdicts.
const (
	Unknown Verdict = "unknown"
	Clean   Verdict = "clean"
	Far     Verdict = "far"
	Lossy   Verdict = "lossy"
	Holding Verdict = "holding"
)

// A long connection loses a segment now and then on the best of paths.
const segmentsPerTolerableLoss = 100

// Sample is what is known of one connection. A zero duration is a missing one.
type Sample struct {
	// KernelRTT is the smoothed round trip of TCP acknowledgements.
	KernelRTT time.Duration
	// AppRTT runs from our TLS flight to the client's answer.
	AppRTT time.Duration
	// TransportRTT is QUIC's, which user space makes at both ends. Nothing is judged by it.
	TransportRTT time.Duration
	Retransmits  int
	// Lossy means that packets went missing, and Dead that the peer has stopped acknowledging.
	Lossy, Dead bool
	// WindowClosed means that the peer has stopped reading. It then drops what it has no room for, which looks like loss.
	WindowClosed bool
	// WindowStalled is how long the peer's full receive window has held us up.
	WindowStalled time.Duration
	// Silent is how long ago the peer last sent data.
	Silent time.Duration
}

// FromKernel fills in the kernel's half of a sample.
func FromKernel(info tcpinfo.Info) Sample {
	// A late acknowledgement draws a second copy of a segment that was never lost.
	missing := info.Retransmits - min(info.Duplicates, info.Retransmits)
	return Sample{
		KernelRTT: info.RTT, Retransmits: int(info.Retransmits), WindowStalled: info.WindowLimited, Silent: info.SinceData,
		Lossy:        Losing(uint64(missing)+uint64(info.OutOfOrder), uint64(info.SegmentsIn)+uint64(info.SegmentsOut)),
		WindowClosed: info.PeerWindow < info.MSS && info.NotSent > 0,
		// One probe may simply be on its way.
		Dead: info.Backoffs > 0 || info.Probes > 1,
	}
}

// Losing reports whether that many lost packets are more than a good path loses.
func Losing(lost, total uint64) bool { return lost*segmentsPerTolerableLoss > total }

// Excuse says why a timeout on this path is not the client's fault, or is empty if it is.
func (s Sample) Excuse() string {
	switch {
	case s.Dead:
		return "on a dead path"
	case s.Lossy && !s.WindowClosed:
		return "on a lossy path"
	default:
		return ""
	}
}

// Judge compares the two round trips.
func (s Sample) Judge(l *limits.Limits) Verdict {
	switch {
	case s.KernelRTT == 0:
		return Unknown
	case s.Lossy || s.Dead:
		return Lossy
	case s.AppRTT == 0:
		return Unknown
	case float64(s.AppRTT) > l.HoldingFactor*float64(s.KernelRTT) && s.AppRTT > s.KernelRTT+l.HoldingMargin:
		return Holding
	case s.KernelRTT >= l.FarRTT:
		return Far
	default:
		return Clean
	}
}

// Report describes one live connection.
type Report struct {
	Remote, Local netip.AddrPort
	// Protocol is tls during the handshake, then http/1.1, h2 or h3; or tcp on a watched port.
	Protocol string
	State    string
	Opened   time.Time
	Sample
	Verdict Verdict
}

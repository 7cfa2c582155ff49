package limits

import (
	"fmt"
	"time"
)

// A Hashiverse request is an 88-byte header and up to 4 MiB of payload.
const largestEnvelope = 88 + 4<<20

// Profile returns the defaults called name: strict, hashiverse or web.
func Profile(name string) (Limits, Host, error) {
	l, h := Strict()
	switch name {
	case "strict":
		return l, h, nil
	case "hashiverse":
		l.ConnectionsPerSource, l.ConnectionsPerSubnet = 64, 512
		l.AttemptsPerSource, l.AttemptsPerSubnet = 200, 1600
		l.Requests, l.RequestSlack = 3000, 0.1
	case "web":
		l.ConnectionsPerSource, l.ConnectionsPerSubnet = 128, 1024
		l.AttemptsPerSource, l.AttemptsPerSubnet = 500, 4000
		// The slack lets 100 streams be slowed for a whole window without a refusal.
		l.Requests, l.RequestSlack = 6000, 0.25
		l.MinBytesPerSecond, l.MaxBodyBytes = 1024, 0
		l.ServedCounts = true
	default:
		return Limits{}, Host{}, fmt.Errorf("unknown profile %q: use hashiverse, web or strict", name)
	}
	l.Lenient, l.Tighten, l.Refunds = true, true, true
	l.ResetsPerConnection = 3000
	l.KnownAfter, l.SoftBan = 3, time.Minute
	h.Connections, h.Reserve = 10_000, 0.1
	// Full-sized packets at this rate fill a 2 Gbit/s link.
	h.ProvenDatagrams, h.SYNs = 200_000, 1024
	return l, h, nil
}

// Strict returns the profile that the others loosen.
func Strict() (Limits, Host) {
	l := Limits{
		IPv4SourceBits: 32, IPv4SubnetBits: 24,
		IPv6SourceBits: 64, IPv6SubnetBits: 48,

		ConnectionsPerSource: 10, ConnectionsPerSubnet: 50, ConnectionsPerProxy: 5000,
		AttemptsPerSource: 10, AttemptsPerSubnet: 100, AttemptsPerProxy: 2000,
		KnocksPerSource: 2000, AttemptWindow: 5 * time.Second,

		BurstGap: 50 * time.Millisecond, BurstRun: 3, BurstDivisor: 2,
		ShortLived: 2 * time.Second,

		TightenAbove: 0.7, TightenFactor: 0.5,

		Ladder: []time.Duration{time.Minute, 5 * time.Minute, 15 * time.Minute, time.Hour, 6 * time.Hour, 24 * time.Hour},
		// One more than the /64s of a /56, so that one household cannot get its neighbours banned.
		CollapseAfter: 257,

		ScoreLimit: 15, ScoreDrain: 0.5, OffenceScore: 5, ExcessScore: 1, ScoreRung: 2,

		SubnetBanWindow: 10 * time.Minute,

		ErrorsPerConnection: 50, ResetsPerConnection: 500, ErrorWindow: time.Minute,

		Requests: 15, RequestWindow: 30 * time.Second, RequestDelay: 2 * time.Second,

		HandshakeTimeout: 8 * time.Second, HeaderTimeout: 8 * time.Second,
		BodyTimeout: 30 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: time.Minute,
		MaxBodyBytes: largestEnvelope,

		FarRTT: 100 * time.Millisecond, HoldingMargin: 250 * time.Millisecond, HoldingFactor: 4, HoldingRun: 3, HoldingScore: 2,

		KnownFor: time.Hour,
	}
	h := Host{
		Connections: 2000, ReservePerSubnet: 0.1, ExemptLoopback: true,

		Streams: 100, HeaderBytes: 32 << 10, BodyBytesInFlight: 1 << 30, DelayedRequests: 1024,

		Sources: 50_000, KnownSources: 20_000,
		AutoBans: 100_000, ManualBans: 100_000, RemoteBans: 100_000, ListEntries: 100_000,
		LadderDecay: 7 * 24 * time.Hour, SweepEvery: time.Minute, ForgetAfter: 5 * time.Minute,

		Datagrams: 128, ProvenDatagrams: 128, SYNs: 128, SYNCeiling: 100_000,
		DatagramSources4: 65_536, DatagramSources6: 16_384,

		RetryAbove: 64, Handshakes: 1024, ProxyHeaders: 1024, ProxyHeaderTimeout: 2 * time.Second,
		AttackFactor: 0.25,

		LogEvery: 20 * time.Second, LogLinesPerSecond: 20,
	}
	return l, h
}

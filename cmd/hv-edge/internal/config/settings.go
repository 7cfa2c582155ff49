package config

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/edge"
	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/node"
)

type section struct {
	name     string
	settings []setting
}

type setting struct {
	key   string
	value value
	help  string
}

func (s section) find(key string) *setting {
	if i := slices.IndexFunc(s.settings, func(s setting) bool { return s.key == key }); i >= 0 {
		return &s.settings[i]
	}
	return nil
}

// nearest returns the key that was probably meant, if any.
func (s section) nearest(key string) (best string, distance int) {
	distance = len(key)/3 + 1
	for _, other := range s.settings {
		if d := levenshtein.ComputeDistance(strings.ToLower(key), other.key); d < distance {
			best, distance = other.key, d
		}
	}
	return best, distance
}

func (s section) keys() string {
	var keys []string
	for _, setting := range s.settings {
		keys = append(keys, setting.key)
	}
	return strings.Join(keys, ", ")
}

var (
	count       = integer(1, 10_000_000)
	countOrZero = integer(0, 10_000_000)
	quota       = integer(1, 4_000_000)
	fraction    = number(0, 1)
	points      = number(0, 1e6)
	anyDuration = duration(0)
	period      = duration(time.Second)
	timeout     = duration(100 * time.Millisecond)
	packets     = integer(0, 1_000_000)
	ports       = integer[uint16](1, math.MaxUint16)
	prefixes    = text(edge.ParsePrefix)
)

// sections lists every key, bound to its field of c.
func (c *Config) sections() []section {
	e, n, h := &c.Edge, &c.Node, &c.Edge.Host
	return []section{
		{"", slices.Concat([]setting{
			{"listen", text(units.ParseEndpoint).listAt(&e.Listen), "addresses to serve TLS on"},
			{"listen_http", text(units.ParseEndpoint).listAt(&e.ListenHTTP), "addresses that redirect plain HTTP to HTTPS"},
			{"profile", choice("hashiverse", "web", "strict").at(&c.Profile), "presets [limits] and [host]: hashiverse, web or strict"},
		}, upstreamSettings(&c.Upstream, "an http://, https://, h2c:// or unix: server to guard instead of the node"), []setting{
			{"ban_probes", boolean.at(&e.BanProbes), "ban scanners that ask for several well-known paths that the upstream lacks"},
			{"access_log", path.at(&e.AccessLog.Path), "a file that gets a line for each request; empty is off"},
			{"access_log_format", either("combined", "json").at(&e.AccessLog.JSON), "combined or json"},
			{"http3", boolean.at(&e.HTTP3), "serve QUIC on the same ports"},
			{"proxy_protocol", boolean.at(&e.ProxyProtocol), "admit only trusted proxies, which send a PROXY header"},
			{"forwarded_for", boolean.at(&e.ForwardedFor), "take the client's address from a trusted proxy's X-Forwarded-For"},
			{"mode", choice(control.Normal, control.Observe, control.Attack).at(&e.Mode), "the mode at start: normal, observe or attack"},
			{"metrics", metricsAddress.at(&c.Metrics), "where to serve Prometheus metrics; empty is off"},
			{"log_format", choice("text", "json").at(&c.LogFormat), "text or json"},
			{"network", choice(node.Dev, node.Main).at(&n.Network), "the Hashiverse network: dev or main"},
			{"bootstrap", text(units.ParsePeer).listAt(&n.Bootstrap), "servers to ask for peers"},
			{"backend", backend.at(&e.Layers), "auto, none, or any of xdp,nftables,ipset"},
			{"scope", either("ports", "host").at(&e.WholeHost), "what a ban covers: ports (those in listen) or host"},
			{"keep_open", ports.listAt(&e.KeepOpen), "ports that host scope leaves open"},
			{"pin_dir", path.at(&e.PinDir), "where XDP keeps its state, on a BPF file system"},
		})},
		c.tlsSection(),
		c.nodeSection(),
		{"watch", []setting{
			{"ports", ports.listAt(&e.Watch.Ports), "ports of other servers to guard"},
			{"every", timeout.at(&e.Watch.Every), "how often to read those ports' sockets and the ipset"},
			{"follow_ipset", boolean.at(&e.Watch.FollowIpset), "ban the addresses in another program's ipset"},
			{"ipset", setName.at(&e.Watch.Ipset), "the name of that ipset"},
		}},
		c.listsSection(),
		c.crowdSecSection(),
		c.shareSection(),
		c.historySection(),
		c.geoSection(),
		c.notifySection(),
		{"host", []setting{
			{"connections", count.at(&h.Connections), "open connections in total"},
			{"reserve", number(0, 0.9).at(&h.Reserve), "fraction of the connections kept for known sources"},
			{"reserve_per_subnet", fraction.at(&h.ReservePerSubnet), "fraction of the reserve that one subnet may hold"},
			{"exempt_loopback", boolean.at(&h.ExemptLoopback), "never limit or ban loopback"},
			{"streams", integer(1, 10_000).at(&h.Streams), "concurrent HTTP/2 streams per connection"},
			{"header_bytes", integer(1<<10, 1<<20).at(&h.HeaderBytes), "size of a request's headers"},
			{"body_bytes_in_flight", integer(1<<16, math.MaxInt).at(&h.BodyBytesInFlight), "bytes of request bodies being served, in total"},
			{"delayed_requests", countOrZero.at(&h.DelayedRequests), "requests being delayed, in total"},
			{"sources", count.at(&h.Sources), "sources tracked, and subnets per family"},
			{"known_sources", count.at(&h.KnownSources), "known sources remembered"},
			{"auto_bans", quota.at(&h.AutoBans), "automatic bans, with their history"},
			{"manual_bans", quota.at(&h.ManualBans), "bans made by hand"},
			{"remote_bans", quota.at(&h.RemoteBans), "bans shared by other hosts"},
			{"list_entries", quota.at(&h.ListEntries), "entries of the allow lists, the proxy lists, and a followed ipset"},
			{"ladder_decay", period.at(&h.LadderDecay), "time without a ban that takes a source down one rung of the ladder"},
			{"sweep_every", period.at(&h.SweepEvery), "how often to forget idle sources and expired bans"},
			{"forget_after", period.at(&h.ForgetAfter), "how long a source must be idle to be forgotten"},
			{"datagrams", packets.at(&h.Datagrams), "UDP packets a second from an unverified address; 0 is unlimited"},
			{"proven_datagrams", packets.at(&h.ProvenDatagrams), "UDP packets a second in an admitted QUIC connection; 0 is unlimited"},
			{"datagram_sources_ipv4", quota.at(&h.DatagramSources4), "unverified IPv4 sources of UDP tracked"},
			{"datagram_sources_ipv6", quota.at(&h.DatagramSources6), "unverified IPv6 sources of UDP tracked"},
			{"datagrams_fail_open", boolean.at(&h.DatagramsFailOpen), "pass UDP from sources beyond those limits, instead of dropping it"},
			{"syns", packets.at(&h.SYNs), "SYNs a second from a source that is not known; 0 is unlimited"},
			{"syn_ceiling", packets.at(&h.SYNCeiling), "SYNs a second from all strangers, and from all known sources"},
			{"retry_above", countOrZero.at(&h.RetryAbove), "QUIC handshakes from unverified addresses before a Retry is required"},
			{"handshakes", count.at(&h.Handshakes), "QUIC handshakes in progress from verified addresses"},
			{"proxy_headers", count.at(&h.ProxyHeaders), "sockets awaiting their PROXY header"},
			{"proxy_header_timeout", timeout.at(&h.ProxyHeaderTimeout), "how long a PROXY header may take to arrive"},
			{"attack_factor", number(0.01, 1).at(&h.AttackFactor), "what attack mode multiplies strangers' limits by"},
			{"log_every", anyDuration.at(&h.LogEvery), "minimum gap between log lines of one source and kind"},
			{"log_lines_per_second", count.at(&h.LogLinesPerSecond), "log lines of each kind, in total"},
		}},
		limitsSection("limits", &e.Limits),
	}
}

func limitsSection(name string, l *edge.Limits) section {
	return section{name, []setting{
		{"ipv4_source_bits", integer(8, 32).at(&l.IPv4SourceBits), "the IPv4 prefix that counts as one client"},
		{"ipv4_subnet_bits", integer(8, 32).at(&l.IPv4SubnetBits), "the IPv4 prefix that counts as one subnet"},
		{"ipv6_source_bits", integer(16, 128).at(&l.IPv6SourceBits), "the IPv6 prefix that counts as one client"},
		{"ipv6_subnet_bits", integer(16, 128).at(&l.IPv6SubnetBits), "the IPv6 prefix that counts as one subnet"},
		{"connections_per_source", count.at(&l.ConnectionsPerSource), "open connections; more are refused"},
		{"connections_per_subnet", count.at(&l.ConnectionsPerSubnet), "open connections; more are refused"},
		{"connections_per_proxy", count.at(&l.ConnectionsPerProxy), "open connections; more are refused"},
		{"attempts_per_source", count.at(&l.AttemptsPerSource), "attempts per window; one more is a ban"},
		{"attempts_per_subnet", count.at(&l.AttemptsPerSubnet), "admissions per window; more are refused"},
		{"attempts_per_proxy", count.at(&l.AttemptsPerProxy), "attempts per window; more are refused"},
		{"knocks_per_source", count.at(&l.KnocksPerSource), "attempts per window while at the connection limit; one more is a ban"},
		{"attempt_window", timeout.at(&l.AttemptWindow), "the sliding window for attempts"},
		{"burst_gap", anyDuration.at(&l.BurstGap), "attempts closer together than this count towards a burst; 0 is off"},
		{"burst_run", integer(2, 10_000_000).at(&l.BurstRun), "this many such attempts in a row are a burst"},
		{"burst_divisor", count.at(&l.BurstDivisor), "a burst divides attempts_per_source by this"},
		{"short_lived", anyDuration.at(&l.ShortLived), "a shorter connection counts as an extra attempt; 0 is off"},
		{"lenient", boolean.at(&l.Lenient), "weigh offences by their harm and against good traffic, and wait longer on an idle host"},
		{"tighten", boolean.at(&l.Tighten), "give strangers fewer connections under load"},
		{"tighten_above", fraction.at(&l.TightenAbove), "the fraction of host.connections in use that counts as load"},
		{"tighten_factor", fraction.at(&l.TightenFactor), "what a stranger's connection limit is multiplied by under load"},
		{"ladder", period.listAt(&l.Ladder), "the length of a source's first ban, its second, and so on"},
		{"soft_ban", anyDuration.at(&l.SoftBan), "the length of the short ban given to known sources and browsers; 0 is off"},
		{"collapse_after", countOrZero.at(&l.CollapseAfter), "banned IPv6 sources that get their subnet banned; 0 is off"},
		{"subnet_ban_after", countOrZero.at(&l.SubnetBanAfter), "sources banned within the window that get their subnet banned; 0 is off"},
		{"subnet_ban_window", period.at(&l.SubnetBanWindow), "the window for subnet_ban_after"},
		{"score_limit", number(0.1, 1e6).at(&l.ScoreLimit), "the score at which a source is banned"},
		{"score_drain", points.at(&l.ScoreDrain), "points taken off a score each second"},
		{"offence_score", points.at(&l.OffenceScore), "points for a bad request, failed handshake or timeout"},
		{"excess_score", points.at(&l.ExcessScore), "points for a request over the rate"},
		{"score_rung", integer(1, 100).at(&l.ScoreRung), "the lowest rung for a ban by score"},
		{"errors_per_connection", count.at(&l.ErrorsPerConnection), "protocol errors per window that close a connection"},
		{"error_window", period.at(&l.ErrorWindow), "the window for errors_per_connection"},
		{"resets_per_connection", count.at(&l.ResetsPerConnection), "cancelled streams in 10s that count as a flood"},
		{"requests", count.at(&l.Requests), "requests per source and window"},
		{"request_window", timeout.at(&l.RequestWindow), "the sliding window for requests"},
		{"request_slack", fraction.at(&l.RequestSlack), "the fraction over the request limit that is delayed instead of refused"},
		{"request_delay", duration(time.Millisecond).at(&l.RequestDelay), "the longest that such a request is delayed"},
		{"handshake_timeout", timeout.at(&l.HandshakeTimeout), "from accept to the end of the TLS handshake"},
		{"header_timeout", timeout.at(&l.HeaderTimeout), "from a request's first byte to the end of its headers"},
		{"body_timeout", timeout.at(&l.BodyTimeout), "waiting for a request's body"},
		{"write_timeout", timeout.at(&l.WriteTimeout), "waiting for the client to take a response"},
		{"idle_timeout", timeout.at(&l.IdleTimeout), "between requests; not an offence"},
		{"min_bytes_per_second", countOrZero.at(&l.MinBytesPerSecond), "a transfer this fast never times out; 0 is off"},
		{"max_body_bytes", integer(0, math.MaxInt).at(&l.MaxBodyBytes), "size of a request's body; 0 is unlimited"},
		{"far_rtt", anyDuration.at(&l.FarRTT), "a kernel round trip that counts as far"},
		{"holding_factor", number(1, 1000).at(&l.HoldingFactor), "a client is holding if its TLS round trip is this many times the kernel's"},
		{"holding_margin", anyDuration.at(&l.HoldingMargin), "and is also this much longer than the kernel's"},
		{"holding_run", count.at(&l.HoldingRun), "holding handshakes in a row before they add to the score"},
		{"holding_score", points.at(&l.HoldingScore), "points for each such handshake"},
		{"refunds", boolean.at(&l.Refunds), "do not count the attempt of a connection that brings valid proof of work"},
		{"served_counts", boolean.at(&l.ServedCounts), "any successful request counts as useful"},
		{"known_after", countOrZero.at(&l.KnownAfter), "useful requests that make a source known; 0 is never"},
		{"known_for", period.at(&l.KnownFor), "how long a source stays known after its last useful request"},
	}}
}

package daemon

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/node"
)

// emitter turns a status into metrics. Its methods take labels as their names, and then their values.
// Every label has a fixed set of values, so no attack can add a series.
type emitter chan<- prometheus.Metric

func (e emitter) emit(kind prometheus.ValueType, name, help string, value float64, label []string) {
	desc := prometheus.NewDesc("hv_edge_"+name, help, label[:len(label)/2], nil)
	e <- prometheus.MustNewConstMetric(desc, kind, value, label[len(label)/2:]...)
}

func (e emitter) gauge(name, help string, value float64, label ...string) {
	e.emit(prometheus.GaugeValue, name, help, value, label)
}

func (e emitter) counter(name, help string, value uint64, label ...string) {
	e.emit(prometheus.CounterValue, name+"_total", help, float64(value), label)
}

func oneIf(yes bool) float64 {
	if yes {
		return 1
	}
	return 0
}

func (e emitter) status(s Status) {
	e.gauge("build_info", "Always 1; the label gives the version.", 1, "version", s.Version)
	e.gauge("healthy", "1 unless status reports a problem.", oneIf(s.Healthy))
	e.gauge("certificate_expiry_timestamp_seconds", "When the certificate being served expires.", float64(s.Certificate.Expires.Unix()))
	for _, mode := range []control.ModeName{control.Normal, control.Observe, control.Attack} {
		e.gauge("mode", "1 for the mode in force.", oneIf(s.Mode.Name == mode), "mode", string(mode))
	}
	for origin, n := range s.Bans {
		e.gauge("bans", "Bans in force.", float64(n), "origin", origin)
	}
	for table, fill := range s.Tables {
		e.gauge("table_used", "How much of a bounded table is in use.", float64(fill.Used), "table", table)
		e.gauge("table_limit", "The size of a bounded table.", float64(fill.Limit), "table", table)
		unit := "entries"
		if strings.HasSuffix(table, "_bytes") {
			unit = "bytes"
		}
		e.gauge("table_used_"+unit, "How much is in use of a table that counts "+unit+".", float64(fill.Used), "table", table)
		e.gauge("table_limit_"+unit, "The size of a table that counts "+unit+".", float64(fill.Limit), "table", table)
	}
	e.gauge("pressure", "How many of the things that visitors compete for are nearly used up.", float64(len(s.Pressure)))
	e.gauge("waiting_requests", "Requests that wait for their turn at an overloaded upstream.", float64(s.Waiting))
	if s.Proxy != nil {
		e.upstream(s.Proxy)
	}
	for _, l := range s.Layers {
		e.gauge("layer_active", "1 if the kernel layer is in use.", oneIf(l.Active), "layer", l.Name)
		e.gauge("layer_healthy", "1 if the kernel layer is in use and holds every ban.", oneIf(l.Healthy), "layer", l.Name)
		e.counter("dropped_packets", "Packets of banned sources dropped in the kernel.", l.DroppedPackets, "layer", l.Name)
		e.counter("dropped_bytes", "Bytes of banned sources dropped in the kernel.", l.DroppedBytes, "layer", l.Name)
		e.counter("layer_repairs", "Times that the layer was found damaged and rewritten.", l.Repairs, "layer", l.Name)
	}
	for _, service := range s.Services {
		e.service(service)
	}
	for _, site := range s.Sites {
		e.site(site)
	}
	for _, r := range s.Rules {
		e.counter("rule_matches", "Requests and responses that a rule matched.", r.Matches, "rule", r.Name)
		e.counter("rule_actions", "Times that a rule's action was set off, or would have been.", r.Actions, "rule", r.Name)
	}
	if s.Share != nil {
		e.gauge("share_connected", "1 while bans are being shared with other hosts.", oneIf(s.Share.Connected))
		e.counter("share_refused", "Other hosts' records that were over a cap or unreadable.", s.Share.Refused)
	}
	e.counters(s.Counters)
	if s.Node != nil {
		e.node(s.Node)
		e.nodeActivity(s.Node)
	}
}

func (e emitter) service(s control.Service) {
	label := []string{"service", s.Name}
	e.gauge("service_open_connections", "Connections open to another server, as of the last poll.", float64(s.Open), label...)
	e.counter("service_connections", "Handshakes completed with another server.", s.Connections, label...)
	e.counter("service_refused", "Connections to another server that the kernel reset.", s.Refused, label...)
	if s.Log != "" {
		e.counter("service_lines", "Lines read from a server's log.", s.Lines, label...)
		e.counter("service_understood_lines", "Lines that its detector understood.", s.Understood, label...)
		e.counter("service_unconfirmed_lines", "Lines ignored because the kernel never saw their address connect.", s.Unconfirmed, label...)
		e.counter("service_failures", "Failed logins counted.", s.Failures, label...)
		e.counter("service_logins", "Successful logins counted.", s.Successes, label...)
	}
}

func (e emitter) site(s control.Site) {
	e.gauge("site_healthy", "1 unless the site's upstream cannot be reached or keeps failing.", oneIf(s.Problem == ""), "site", s.Names[0])
	e.gauge("site_certificate_expiry_timestamp_seconds", "When the first of the site's certificates expires.", float64(s.Certificate.Expires.Unix()), "site", s.Names[0])
	for class, n := range s.Responses {
		e.counter("site_responses", "Responses to requests for the site.", n, "site", "status", s.Names[0], class)
	}
}

func (e emitter) upstream(u *control.Upstream) {
	e.gauge("upstream_healthy", "1 unless the upstream cannot be reached or keeps failing.", oneIf(u.Problem == ""))
	e.gauge("upstream_waiting_requests", "Requests that wait for a socket to the upstream.", float64(u.Waiting))
	e.counter("upstream_unanswered", "Requests that got 502 or 504 because the upstream gave no response.", u.Unanswered)
	var count uint64
	for class, n := range u.Responses {
		e.counter("upstream_responses", "Responses of the upstream.", n, "status", class)
		count += n
	}
	buckets := map[float64]uint64{}
	for _, within := range u.Latency {
		buckets[within.Seconds] = within.Count
	}
	latency := prometheus.NewDesc("hv_edge_upstream_latency_seconds", "Time until the headers of the upstream's response.", nil, nil)
	e <- prometheus.MustNewConstHistogram(latency, count, u.Seconds, buckets)
}

var plainCounters = []struct{ counter, name, help string }{
	{"admitted", "admitted", "Connections and forwarded requests admitted."},
	{"shed", "shed_connections", "Idle or stalled connections closed to make room."},
	{"destroyed", "destroyed_sockets", "Sockets destroyed on watched ports."},
	{"quic_retries", "quic_retries", "QUIC clients asked to prove their address."},
	{"requests", "requests", "HTTP requests received."},
	{"requests_paid", "paid_requests", "Requests with fresh, valid work."},
	{"requests_delayed", "delayed_requests", "Requests held back for being slightly over the rate."},
	{"requests_limited", "limited_requests", "Requests refused with 429."},
	{"requests_over_budget", "over_budget_requests", "Requests whose body did not fit in memory."},
	{"requests_queued", "queued_requests", "Requests that waited for their turn at an overloaded upstream."},
	{"requests_turned_away", "turned_away_requests", "Requests that got 503 because their turn did not come."},
	{"requests_challenged", "challenged_requests", "Requests that got the proof-of-work page."},
	{"offences", "offences", "Bad requests, failed handshakes and timeouts."},
	{"waived", "waived_timeouts", "Timeouts not scored because the path was lossy or dead."},
	{"bans", "automatic_bans", "Automatic bans made."},
	{"bans_unrecorded", "unrecorded_bans", "Bans that were due while the table was full."},
	{"bans_denied", "denied_bans", "Bans that the worker asked for, and the enforcer would not make."},
	{"would_drop", "observed_packets", "Packets that XDP passed only because the mode is observe."},
}

func (e emitter) counters(counters map[string]control.Counter) {
	for _, c := range plainCounters {
		e.counter(c.name, c.help, counters[c.counter].Total)
	}
	for name, c := range counters {
		if verdict, ok := strings.CutPrefix(name, "refused_"); ok {
			e.counter("refused", "Connections and forwarded requests refused.", c.Total, "verdict", strings.ReplaceAll(verdict, "_", "-"))
		}
		if budget, ok := strings.CutPrefix(name, "over_budget_"); ok {
			e.counter("over_budget_packets", "Packets dropped by a budget.", c.Total, "budget", budget)
		}
	}
}

func (e emitter) node(s *node.Status) {
	e.gauge("node_ready", "1 once the node has an identity.", oneIf(s.Ready))
	e.gauge("node_peers", "Servers in the node's routing table.", float64(s.Peers))
	e.gauge("node_posts", "Posts on disk.", float64(s.Store.Posts))
	e.gauge("node_store_bytes", "Posts and feedback on disk, as counted against the quota.", float64(s.Store.Bytes))
	e.gauge("node_quota_bytes", "The quota for posts and feedback on disk.", float64(s.Store.QuotaBytes))
	for name, c := range map[string]node.CacheStatus{"posts": s.PostCache, "feedback": s.FeedbackCache} {
		e.gauge("node_cache_bytes", "Size of a demand-driven cache.", float64(c.Bytes), "cache", name)
		e.counter("node_cache_hits", "Reads that a cache answered.", uint64(c.Hits), "cache", name)
		e.counter("node_cache_misses", "Reads that a cache could not answer.", uint64(c.Misses), "cache", name)
	}
}

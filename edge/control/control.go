// Package control defines the routes and JSON of a running edge's control API.
//
// Every route answers 200 with the type named beside it, or 4xx or 5xx with a
// line of plain text that names the cause.
package control

import (
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
)

// The routes, as patterns for http.ServeMux.
const (
	RouteBans        = "GET /v1/bans"          // ?within=CIDR&origin=O&country=NL&asn=64500&sort=S; []Ban
	RouteBan         = "POST /v1/ban"          // BanRequest; BanResult
	RouteUnban       = "POST /v1/unban"        // UnbanRequest; UnbanResult
	RouteAllowed     = "GET /v1/allow"         // []Allowed
	RouteAllowAdd    = "POST /v1/allow/add"    // AllowRequest; []Allowed
	RouteAllowRemove = "POST /v1/allow/remove" // AllowRequest; []Allowed
	RouteWhy         = "GET /v1/why"           // ?address=ADDR&since=T&until=T; Why
	RouteConns       = "GET /v1/conns"         // []Conn
	RouteBusiest     = "GET /v1/busiest"       // Busiest
	RouteSetMode     = "POST /v1/mode"         // ModeRequest; Mode
)

// Ban is one row of the ban table.
type Ban struct {
	Prefix netip.Prefix `json:"prefix"`
	// Origin is auto, manual, list, ipset or remote.
	Origin string    `json:"origin"`
	Reason string    `json:"reason"`
	Since  time.Time `json:"since"`
	// Expires is nil for a permanent ban.
	Expires *time.Time `json:"expires"`
	// Count is the source's rung on the ladder.
	Count int  `json:"count"`
	Soft  bool `json:"soft"`
	// Host made a remote ban.
	Host string `json:"host,omitzero"`
	// Spared reports that the allow list covers the whole prefix, so that the ban drops nothing.
	Spared bool `json:"spared"`
	// By is the user who made a manual ban.
	By string `json:"by,omitzero"`
	Effect
	// Place is that of the first address.
	Place
}

// BanRequest bans prefixes by hand: all of them, or none.
type BanRequest struct {
	Prefixes []netip.Prefix `json:"prefixes"`
	// For is zero for a permanent ban.
	For    time.Duration `json:"for_ns"`
	Reason string        `json:"reason"`
}

// BanResult lists the bans in force.
type BanResult struct {
	Made []Ban `json:"made"`
	// Kept are earlier bans that last longer than the one asked for.
	Kept []Ban `json:"kept"`
	// Spared are the addresses within the bans that are still let in.
	Spared     []Allowed `json:"spared"`
	EnforcedBy []string  `json:"enforced_by"`
}

// UnbanRequest lifts the bans on Prefixes and those inside Within. With only an
// Origin, it lifts all of that origin.
type UnbanRequest struct {
	Prefixes []netip.Prefix `json:"prefixes"`
	Within   netip.Prefix   `json:"within,omitzero"`
	Origin   string         `json:"origin,omitzero"`
	// Reason narrows it to the bans with exactly this reason.
	Reason string `json:"reason,omitzero"`
	// Host narrows it to the remote bans of one host.
	Host string `json:"host,omitzero"`
}

// UnbanResult says what was lifted, and which bans still cover what was named.
type UnbanResult struct {
	Lifted    []Ban `json:"lifted"`
	Remaining []Ban `json:"remaining"`
}

// Allowed is a prefix that is never banned.
type Allowed struct {
	Prefix netip.Prefix `json:"prefix"`
	// Kind is allowed, loopback, proxy, gateway or host.
	Kind string `json:"kind"`
	// From is manual, config, a file's path or an interface's name.
	From string `json:"from"`
	// Expires is nil for a permanent entry.
	Expires *time.Time `json:"expires"`
}

// AllowRequest adds or removes manual entries: all of them, or none.
type AllowRequest struct {
	Prefixes []netip.Prefix `json:"prefixes"`
	// For is zero for a permanent entry.
	For time.Duration `json:"for_ns"`
}

// Vast reports whether a prefix is public and wider than a /8 in IPv4 or a /16 in IPv6. Allowing one is seldom meant.
func Vast(prefix netip.Prefix) bool { return cidr.Vast(prefix) }

// Why explains what would happen to a connection from an address now.
type Why struct {
	Address netip.Addr `json:"address"`
	Banned  bool       `json:"banned"`
	// Observing means that nothing is dropped or refused, whatever the verdict.
	Observing bool `json:"observing"`
	// Verdict is admit, or the name of the check that would refuse.
	Verdict string   `json:"verdict"`
	Reasons []string `json:"reasons"`
	// Bans are running. PastBans have ended, but still count on the ladder.
	Bans     []Ban `json:"bans"`
	PastBans []Ban `json:"past_bans"`
	// Standing is nil for an address that is not counted.
	Standing *Standing `json:"standing"`
	Recent   []Event   `json:"recent"`
	// Connections are those of the address's source.
	Connections []Conn `json:"connections"`
	// Evidence is what earned the automatic ones among Bans and PastBans.
	Evidence []Evidence `json:"evidence"`
	// History is the latest few of HistoryCount records, oldest first. HistoryProblem says why some may be missing.
	History        []Record `json:"history"`
	HistoryCount   int      `json:"history_total"`
	HistoryProblem string   `json:"history_problem,omitzero"`
	Place
}

// Standing is how near a source is to its limits.
type Standing struct {
	Source            netip.Prefix `json:"source"`
	Subnet            netip.Prefix `json:"subnet"`
	Known             bool         `json:"known"`
	Score             float64      `json:"score"`
	ScoreLimit        float64      `json:"score_limit"`
	Connections       Fill         `json:"connections"`
	Attempts          Fill         `json:"attempts"`
	SubnetConnections Fill         `json:"subnet_connections"`
	SubnetAttempts    Fill         `json:"subnet_attempts"`
}

// Event is something that lately happened to a source, Count times.
type Event struct {
	// Kind is refused, scored, waived, closed or banned.
	Kind  string    `json:"kind"`
	What  string    `json:"what"`
	Count int       `json:"count"`
	Last  time.Time `json:"last"`
}

// Fill is how much of a limit is in use.
type Fill struct {
	Used  int `json:"used"`
	Limit int `json:"limit"`
}

// Status is the edge's health and figures.
type Status struct {
	Healthy bool `json:"healthy"`
	// Problems say why it is not healthy. Notes are worth knowing, but no fault.
	Problems []string `json:"problems"`
	Notes    []string `json:"notes"`
	// Pressure names what is scarce now: upstream, node, handshakes, cpu, or one of the Tables. Waiting counts the requests in the queues.
	Pressure []string `json:"pressure"`
	Waiting  int      `json:"waiting"`
	Worker   Worker   `json:"worker"`
	// Proxy is nil without an outside upstream.
	Proxy *Upstream `json:"proxy"`
	// EnforcedBy names the layers that drop whoever is banned: xdp, nftables, ipset, accept. None does while observing.
	EnforcedBy  []string         `json:"enforced_by"`
	Layers      []Layer          `json:"layers"`
	Since       time.Time        `json:"since"`
	Listen      []netip.AddrPort `json:"listen"`
	ListenHTTP  []netip.AddrPort `json:"listen_http"`
	HTTP3       bool             `json:"http3"`
	Sites       []Site           `json:"sites"`
	Rules       []Rule           `json:"rules"`
	Watched     []uint16         `json:"watched_ports"`
	Services    []Service        `json:"services"`
	Mode        Mode             `json:"mode"`
	Certificate Certificate      `json:"certificate"`
	// Share is nil unless bans are shared with other hosts.
	Share *Share `json:"share"`
	// Scope is ports or host. Ports are the guarded ones, or those kept open, respectively.
	Scope string   `json:"scope"`
	Ports []uint16 `json:"ports"`
	// Bans counts the running bans by origin.
	Bans     map[string]int     `json:"bans"`
	Tables   map[string]Fill    `json:"tables"`
	Counters map[string]Counter `json:"counters"`
}

// Layer is one place where bans are enforced.
type Layer struct {
	Name    string `json:"name"`
	Active  bool   `json:"active"`
	Healthy bool   `json:"healthy"`
	// Detail says where it is hooked in, why it is not in use, or what is wrong.
	Detail         string `json:"detail"`
	Entries        Fill   `json:"entries"`
	DroppedPackets uint64 `json:"dropped_packets"`
	DroppedBytes   uint64 `json:"dropped_bytes"`
	Repairs        uint64 `json:"repairs"`
}

// Counter is a total since start-up, and its rate over the last ten seconds.
type Counter struct {
	Total     uint64  `json:"total"`
	PerSecond float64 `json:"per_second"`
}

// Conn is a live connection. A round trip that has not been measured is nil.
type Conn struct {
	Remote netip.AddrPort `json:"remote"`
	Local  netip.AddrPort `json:"local"`
	// Protocol is tls during the handshake, then http/1.1, h2 or h3; or tcp on a watched port.
	Protocol string `json:"protocol"`
	// State is handshake, headers, request, idle or watched.
	State string    `json:"state"`
	Since time.Time `json:"since"`

	KernelRTT *float64 `json:"kernel_rtt_ms"`
	AppRTT    *float64 `json:"app_rtt_ms"`
	// TransportRTT is QUIC's own estimate.
	TransportRTT *float64 `json:"transport_rtt_ms"`
	Retransmits  int      `json:"retransmits"`
	// WindowStalled is how long the peer's full receive window has held up our sending.
	WindowStalled float64 `json:"window_stalled_ms"`
	// Verdict is clean, far, lossy, holding or unknown.
	Verdict string `json:"verdict"`
	Place
}

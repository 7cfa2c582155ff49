package control

import (
	"net/netip"
	"time"
)

// The routes of the history. Times are in RFC 3339.
const (
	// RouteHistory answers with one Record on each line, oldest first. With follow, it goes on until the caller leaves.
	RouteHistory = "GET /v1/history"        // ?prefix=CIDR&since=T&until=T&event=E&follow=true
	RouteErase   = "POST /v1/history/erase" // EraseRequest; EraseResult
	RouteReport  = "GET /v1/report"         // ?since=T&until=T; Report
)

// CallerHeader names who sends a request, for the history. Whoever serves the routes must set it.
const CallerHeader = "Hv-Caller"

// Evidence is an offence, made Count times. Its text is printable ASCII, with other bytes as \xNN.
type Evidence struct {
	// Time is that of the last.
	Time    time.Time `json:"time"`
	Count   int       `json:"count"`
	Service string    `json:"service"`
	Port    int       `json:"port,omitzero"`
	Rule    string    `json:"rule"`
	Detail  string    `json:"detail,omitzero"`

	Method string `json:"method,omitzero"`
	Path   string `json:"path,omitzero"`
	// Sent is the first bytes of what was no request, and Line a line of a server's log.
	Sent      string `json:"sent,omitzero"`
	Line      string `json:"line,omitzero"`
	UserAgent string `json:"user_agent,omitzero"`
	// Fingerprint is the JA4 of the TLS handshake.
	Fingerprint string  `json:"tls_fingerprint,omitzero"`
	KernelRTT   float64 `json:"kernel_rtt_ms,omitzero"`
	AppRTT      float64 `json:"app_rtt_ms,omitzero"`
}

// Effect is what XDP has dropped. Above about 1,000 packets a second on one CPU, it is estimated from a sample.
type Effect struct {
	Dropped     uint64    `json:"dropped"`
	LastDropped time.Time `json:"last_dropped,omitzero"`
}

// Place is where the geo files put an address. What they do not know is empty or 0.
type Place struct {
	// Country has two letters.
	Country string `json:"country"`
	ASN     uint32 `json:"asn"`
	Network string `json:"network"`
}

// Record is one entry of the history.
type Record struct {
	Time time.Time `json:"time"`
	// Event is one of [Events].
	Event string `json:"event"`
	// Prefix is empty for what concerns no address, or the many that found no room.
	Prefix   netip.Prefix `json:"prefix"`
	Origin   string       `json:"origin"`
	Reason   string       `json:"reason"`
	Evidence []Evidence   `json:"evidence"`
	// Count is how often it happened within a minute. For a ban that has ended, it is the packets dropped, and for a crowd its share in per cent.
	Count uint64 `json:"count,omitzero"`
	// By is the user who made a change, or the host that made a remote ban.
	By      string    `json:"by,omitzero"`
	Service string    `json:"service,omitzero"`
	Expires time.Time `json:"expires,omitzero"`
	Rung    int       `json:"rung,omitzero"`
	Soft    bool      `json:"soft,omitzero"`
	// Known marks the ban of a known source.
	Known bool `json:"known,omitzero"`
	Place
}

// Events lists the kinds of [Record]. Those of traffic are left out unless they are asked for.
func Events() []string {
	return []string{
		"banned", "expired", "unbanned", "allowed", "disallowed", "refused", "scored", "waived", "closed", "dropped",
		"mode", "list", "repaired", "attack", "calm", "pressure", "relieved", "crowd", "degraded", "recovered", "started", "stopped", "erased", "lost", "traffic",
	}
}

// EraseRequest removes what is recorded about the addresses inside Prefix.
type EraseRequest struct {
	Prefix netip.Prefix `json:"prefix"`
}

// EraseResult counts the records that were removed. Bans that still run are left in force.
type EraseResult struct {
	// Prefix is wider than the one asked for, if that was part of a source.
	Prefix    netip.Prefix `json:"prefix"`
	Erased    int          `json:"erased"`
	Remaining []Ban        `json:"remaining"`
	// Copies are earlier ban stores in the state directory, which may still hold the address.
	Copies []string `json:"copies"`
}

// Report sums up a period. Each list holds only its first few, and has its full length beside it.
type Report struct {
	Host  string    `json:"host"`
	Since time.Time `json:"since"`
	Until time.Time `json:"until"`
	// Step is how long each value of a Series covers.
	Step    time.Duration `json:"step_ns"`
	Traffic []Series      `json:"traffic"`

	Reasons   []Ranked `json:"reasons"`
	Refusals  []Ranked `json:"refusals"`
	Services  []Ranked `json:"services"`
	Countries []Ranked `json:"countries"`
	// Networks are autonomous systems, or subnets where the geo files name none.
	Networks []Ranked `json:"networks"`

	// Crowd has the largest share that each trait reached.
	Crowd []Trait `json:"crowd"`

	Repeaters     []Offender `json:"repeat_offenders"`
	Doubts        []Offender `json:"possible_mistakes"`
	DoubtCount    int        `json:"possible_mistakes_total"`
	Incidents     []Record   `json:"incidents"`
	IncidentCount int        `json:"incidents_total"`
	// Approximate means that there were too many sources or names to count each one.
	Approximate bool `json:"approximate"`
}

// Series counts admitted, requests, refused, dropped or bans, step by step.
type Series struct {
	Name   string   `json:"name"`
	Total  uint64   `json:"total"`
	Values []uint64 `json:"values"`
}

// Ranked counts the bans or refusals that have something in common.
type Ranked struct {
	Name  string `json:"name"`
	Count uint64 `json:"count"`
}

// Offender is a source with its bans in a period. Reason and Last are those of the latest.
type Offender struct {
	Prefix netip.Prefix `json:"prefix"`
	Bans   int          `json:"bans"`
	Reason string       `json:"reason"`
	Last   time.Time    `json:"last"`
	// Doubt says why a ban may have been a mistake.
	Doubt string `json:"doubt,omitzero"`
	Place
}

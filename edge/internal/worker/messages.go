package worker

import (
	"net/http"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/accesslog"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/certs"
	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/fair"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/ipc"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/edge/internal/listener/path"
	"github.com/hv-edge/hv-edge/edge/internal/lists"
	"github.com/hv-edge/hv-edge/edge/internal/match"
	"github.com/hv-edge/hv-edge/edge/internal/share"
	"github.com/hv-edge/hv-edge/edge/internal/sites"
)

// What the enforcer sends. A later release sends Update, Ping, Report, Conns, Retire, Held
// and Stop to this one's workers, so those may gain fields but never change.
const (
	// Prepare, Update and Start bring up a worker, in that order. Start is answered once it serves.
	Prepare ipc.Method[Settings, ipc.None] = "prepare"
	Update  ipc.Method[Changes, ipc.None]  = "update"
	Start   ipc.Method[Opening, ipc.None]  = "start"
	Reload  ipc.Method[Settings, ipc.None] = "reload"
	// Ping is answered with whether the worker has retired.
	Ping ipc.Method[ipc.None, bool] = "ping"
	// Progress takes no lock. It is answered with a count that grows while clients are being served.
	Progress ipc.Method[ipc.None, uint64] = "progress"
	// Retire makes a worker accept no more. It answers with a sealed file, for its successor's Opening.
	Retire ipc.Method[ipc.None, ipc.Attached] = "retire"
	// Held lists the client of each connection. Inherit has a worker count those of the retired ones.
	Held    ipc.Method[ipc.None, []netip.Addr] = "held"
	Inherit ipc.Method[[]netip.Addr, ipc.None] = "inherit"
	Stop    ipc.Notice[ipc.None]               = "stop"
	// Connect passes a stream socket to [Worker.Accept].
	Connect ipc.Notice[ipc.Attached] = "connect"

	Report  ipc.Method[ipc.None, Figures]           = "report"
	Sites   ipc.Method[ipc.None, SiteFigures]       = "sites"
	Crowd   ipc.Method[ipc.None, fair.Traits]       = "crowd"
	Explain ipc.Method[netip.Addr, Explanation]     = "explain"
	Busiest ipc.Method[int, Activity]               = "busiest"
	Conns   ipc.Method[netip.Prefix, []path.Report] = "conns"

	// These have the worker speak to other servers for the enforcer.
	Fetch       ipc.Method[lists.Download, Fetched] = "fetch"
	Request     ipc.Method[HTTPRequest, HTTPAnswer] = "request"
	OpenBucket  ipc.Method[share.Login, ipc.None]   = "bucket.open"
	ReadBucket  ipc.Method[ipc.None, []share.Entry] = "bucket.read"
	WriteBucket ipc.Method[share.Entry, ipc.None]   = "bucket.write"
	CheckBucket ipc.Method[ipc.None, time.Duration] = "bucket.check"
	CloseBucket ipc.Notice[ipc.None]                = "bucket.close"
)

// What a worker sends. The enforcer believes none of it further than it must.
const (
	Ban        ipc.Notice[bans.Request]   = "ban"
	Known      ipc.Notice[netip.Addr]     = "known"
	Flow       ipc.Notice[FlowChange]     = "flow"
	Validation ipc.Notice[bool]           = "validation"
	Events     ipc.Notice[[]events.Tally] = "events"
	// ReadFile reads a file of a configured certificate, or with no name the self-signed one.
	ReadFile ipc.Method[string, []byte] = "read"
	// OpenAccessLog is answered with that file, open for appending.
	OpenAccessLog ipc.Method[ipc.None, ipc.Attached] = "access-log"
	// Successor is answered with a stream socket to the worker that now accepts.
	Successor ipc.Method[ipc.None, ipc.Attached] = "successor"
	// Status is answered with the daemon's status, for the metrics.
	Status ipc.Method[ipc.None, []byte] = "status"
)

// MostConns is how many connections one answer describes.
const MostConns = 50_000

// MostBody is how long an [HTTPAnswer]'s body may be.
const MostBody = 16 << 20

// Settings are a worker's part of the configuration.
type Settings struct {
	StateDir string
	TLS      certs.Config
	Host     limits.Host
	Limits   limits.Limits
	Networks map[netip.Prefix]limits.Limits

	Sites     []sites.Config
	Rules     []match.Rule
	GeoFiles  []string
	AccessLog accesslog.Config

	UpstreamSockets             int
	ProxyProtocol, ForwardedFor bool
}

// Changes bring a worker's replica up to date.
type Changes struct {
	// The files are the sets of the lists that are new.
	ipc.Attached
	// Whole means that Bans replace all earlier ones.
	Whole bool
	Bans  []BanChange
	// Allowed and Lists are nil if they have not changed.
	Allowed *[]bans.AllowEntry
	Lists   *[]List
	Pardons []netip.Prefix
	Logins  []netip.Addr `json:",omitzero"`
	Mode    guard.Mode
	// Full means that no automatic ban can be made now.
	Full bool
}

// BanChange says that a prefix is banned until Expires, for ever if that is zero, or else no longer.
type BanChange struct {
	Prefix  netip.Prefix `json:"p"`
	Expires time.Time    `json:"e,omitzero"`
	Lifted  bool         `json:"l,omitzero"`
}

// List is a block list.
type List struct {
	// Was is its place in the earlier Lists, or -1 if its set is attached.
	Was   int
	Typed bool
}

// Opening is what a worker needs to serve.
type Opening struct {
	// Each port's TCP socket, then its UDP socket if HTTP3 is set; then the plain ports'. Last comes what a predecessor left, if any.
	ipc.Attached
	Addrs, PlainAddrs []netip.AddrPort
	HTTP3             bool
	// Lane begins the worker's QUIC connection ids.
	Lane     byte
	ResetKey [32]byte
	// Backlog means that connections have queued up while no one accepted.
	Backlog bool
	// Known stands in for a predecessor that died.
	Known []guard.Memory
}

// FlowChange starts or ends a QUIC flow's larger budget.
type FlowChange struct {
	guard.Flow
	Proven bool
}

// Figures are a worker's part of the status.
type Figures struct {
	Usage       guard.Usage
	Datagrams   guard.DatagramUsage
	Totals      map[string]uint64
	Certificate control.Certificate
	Proxy       *control.Upstream
	// Scarce is some of [web.Scarce]. Waiting counts the requests in the queues.
	Scarce  []string
	Waiting int
	// Sockets are those to all the upstreams, if there is one.
	Sockets  control.Fill
	Problems []string
}

// SiteFigures are too many to be part of each second's Figures.
type SiteFigures struct {
	Sites []control.Site
	Rules []control.Rule
}

// Explanation is a worker's part of "why".
type Explanation struct {
	guard.Explanation
	// Sheds means that the host is full, but that a connection would give way.
	Sheds bool
}

// Activity lists the busiest sources and subnets.
type Activity struct{ Sources, Subnets []guard.Activity }

// Fetched has the list's set attached, unless it is unchanged or has failed.
type Fetched struct {
	ipc.Attached
	lists.Fetched
}

// HTTPRequest is a request to a server that the operator has named.
type HTTPRequest struct {
	Method, URL string
	Header      http.Header
	Body        []byte
}

// HTTPAnswer is the response to it. Redirects are not followed.
type HTTPAnswer struct {
	Status int
	Body   []byte
}

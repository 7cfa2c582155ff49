package front

import (
	"mime"
	"net/http"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
)

// verdictHeader carries the upstream's report on a request: paid, bad or ban,
// with an optional reason. It never crosses the edge.
const verdictHeader = "Hv-Verdict"

const longestVerdict = 1 << 10

func (x *exchange) applyVerdict(header string, status int) {
	now, who, g := time.Now(), x.who, x.who.server.Guard
	verdict, reason := parseVerdict(header)
	if verdict == "bad" || verdict == "ban" {
		x.conn.mu.Lock()
		x.accused = now
		x.conn.mu.Unlock()
	}
	switch verdict {
	case "paid":
		who.server.Counters.Paid.Add(1)
		g.Paid(now, &who.slot)
	case "bad":
		who.offend(now, describe("bad request", reason))
		if !x.isForwarded() {
			x.conn.protocolError(now)
		}
	case "ban":
		g.Condemn(now, &who.slot, describe("banned by the upstream", reason))
	default:
		g.Served(now, &who.slot, status < http.StatusBadRequest)
	}
}

func parseVerdict(header string) (verdict, reason string) {
	if header == "" || header == "paid" {
		return header, ""
	}
	// The syntax is a media type's. A malformed reason is lost, but its verdict stands.
	verdict, params, _ := mime.ParseMediaType(header[:min(len(header), longestVerdict)])
	return verdict, params["reason"]
}

func describe(what, reason string) string {
	if reason == "" {
		return what
	}
	return bans.CleanReason(what + ": " + reason)
}

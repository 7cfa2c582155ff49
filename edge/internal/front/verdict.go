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

func (c *conn) applyVerdict(header string, status int) {
	now, g := time.Now(), c.server.Guard
	switch verdict, reason := parseVerdict(header); verdict {
	case "paid":
		c.server.Counters.Paid.Add(1)
		g.Paid(now, &c.slot)
	case "bad":
		c.offend(now, describe("bad request", reason))
		c.protocolError(now)
	case "ban":
		g.Condemn(now, &c.slot, describe("banned by the upstream", reason))
	default:
		if status < http.StatusBadRequest {
			g.Served(now, &c.slot)
		}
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

package web

import (
	"mime"
	"net/http"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/guard"
)

// verdictHeader carries the upstream's report on a request: paid, bad or ban,
// with an optional reason. It never crosses the edge.
const verdictHeader = "Hv-Verdict"

const longestVerdict = 1 << 10

func (x *exchange) applyVerdict(header string, status int) {
	now, client, g := time.Now(), x.client, x.conn.server.Guard
	verdict, reason := parseVerdict(header)
	if verdict == "bad" || verdict == "ban" {
		x.conn.mu.Lock()
		x.badVerdictAt = now
		x.conn.mu.Unlock()
	}
	switch verdict {
	case "paid":
		x.conn.server.Journal.Totals.Paid.Add(1)
		g.Paid(now, &client.Slot)
	case "bad":
		client.Offend(now, badRequest, reason)
		if !x.isForwarded() {
			x.conn.protocolError(now)
		}
	case "ban":
		client.Report(now, client.Slot.Offence(bannedByUpstream, guard.BanNow, reason))
	default:
		g.Served(now, &client.Slot, status < http.StatusBadRequest)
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

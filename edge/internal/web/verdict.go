package web

import (
	"cmp"
	"mime"
	"net/http"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/limits"

	"github.com/hv-edge/hv-edge/edge/internal/guard"
)

// verdictHeader carries the upstream's report on a request: paid, bad or ban,
// with an optional reason and length. It never crosses the edge.
const verdictHeader = "Hv-Verdict"

const longestVerdict = 1 << 10

func (x *exchange) applyVerdict(now time.Time, header string, status int) {
	client, s, g := x.client, x.conn.server, x.conn.server.Guard
	verdict, params := parseVerdict(header)
	if verdict == "bad" || verdict == "ban" {
		x.conn.mu.Lock()
		x.badVerdictAt = now
		x.conn.mu.Unlock()
	}
	switch verdict {
	case "paid":
		s.Journal.Totals.Paid.Add(1)
		g.Paid(now, &client.Slot)
	case "bad":
		paid := client.Report(now, x.Offence(badRequest, guard.Abusive.Weight(client.Slot.Limits()), params["reason"]))
		if !x.isForwarded() {
			// Where most of an address's traffic is good, only the offender's connection ends.
			if paid && !g.Observing() {
				x.conn.retire(true)
			}
			x.conn.protocolError(now)
		}
	case "ban":
		o := x.Offence(bannedByUpstream, guard.BanNow, params["reason"])
		o.Order = &guard.Order{For: s.banLength(params["for"]), FromPage: x.trial.FromPage}
		client.Report(now, o)
	default:
		if header != "" {
			s.unknownVerdict.Do(func() {
				s.Logger.Warn("the upstream sent a verdict that is not paid, bad or ban; such verdicts are ignored", "verdict", header[:min(len(header), 80)])
			})
		}
		g.Served(now, &client.Slot, status < http.StatusBadRequest && !x.own && cmp.Or(x.header.Get("Grpc-Status"), "0") == "0")
	}
}

// Offence implements [rules.Accused]. It names this request, and not the latest on its connection.
func (x *exchange) Offence(rule guard.Rule, weight guard.Weight, reason string) guard.Offence {
	o := x.client.Slot.Offence(rule, weight, reason)
	o.Seen.Method, o.Seen.Path, o.Seen.UserAgent = x.request.Method, x.request.RequestURI, x.userAgent
	return o
}

// banLength returns 0 for the ladder's next rung.
func (s *Server) banLength(text string) time.Duration {
	length, err := limits.ParseDuration(cmp.Or(text, "0"))
	if err != nil {
		s.unreadableTerm.Do(func() {
			s.Logger.Warn("the length of an upstream's ban is ignored, and the ladder is used", "error", err)
		})
	}
	return length
}

func parseVerdict(header string) (verdict string, params map[string]string) {
	if header == "" || header == "paid" {
		return header, nil
	}
	// The syntax is a media type's. A malformed reason is lost, but its verdict stands.
	verdict, params, _ = mime.ParseMediaType(header[:min(len(header), longestVerdict)])
	return verdict, params
}

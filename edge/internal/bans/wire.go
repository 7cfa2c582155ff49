package bans

import (
	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/wire"
)

// mostSent bounds each list in a request.
const mostSent = 1024

// Code implements [wire.Message]. A retired worker sends requests to a later release, so a change needs a new notice.
func (r *Request) Code(c *wire.Coder) {
	c.Prefix(&r.Source)
	wire.Slice(c, &r.Except, mostSent, (*wire.Coder).Prefix)
	wire.Int(c, &r.LeastRung)
	wire.Int(c, &r.For)
	c.Bool(&r.Soft, &r.Lengthens, &r.Cause.Known)
	c.Text(&r.Cause.Service, &r.Cause.Rule, &r.Cause.Evidence)
	wire.Slice(c, &r.Cause.Offences, mostSent, codeEvidence)
}

func codeEvidence(c *wire.Coder, e *control.Evidence) {
	c.Time(&e.Time)
	wire.Int(c, &e.Count, &e.Port)
	c.Text(&e.Service, &e.Rule, &e.Detail, &e.Method, &e.Path, &e.Sent, &e.Line, &e.UserAgent, &e.Fingerprint)
	c.Float(&e.KernelRTT, &e.AppRTT)
}

package detect

import (
	"slices"

	"github.com/hv-edge/hv-edge/edge/internal/wire"
)

// mostFindings is more than the lines that are scanned at once can hold.
const mostFindings = 1 << 17

var kinds = []Kind{Other, Failure, Success}

// Code implements [wire.Message].
func (r *Result) Code(c *wire.Coder) {
	wire.Int(c, &r.Lines, &r.Understood)
	c.Text(&r.Cursor)
	wire.Slice(c, &r.Findings, mostFindings, codeFinding)
}

func codeFinding(c *wire.Coder, f *Finding) {
	kind := slices.Index(kinds, f.Kind)
	wire.Int(c, &kind, &f.Line)
	f.Kind = kinds[uint(kind)%uint(len(kinds))]
	c.Addr(&f.Addr)
	c.Text(&f.Connection, &f.Text)
	c.Bool(&f.Last, &f.FromPage)
	c.Time(&f.At)
	wire.Optional(c, &f.Request, codeRequest)
}

// codeRequest leaves out the site's names and the fingerprint, which no log has.
func codeRequest(c *wire.Coder, r *Request) {
	c.Text(&r.Host, &r.Method, &r.Target, &r.UserAgent, &r.FetchSite, &r.FetchDest)
	wire.Int(c, &r.Status)
	c.Bool(&r.Credentials, &r.Browser, &r.Exempt)
}

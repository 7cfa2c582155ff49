package history

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
)

// coder writes a row if it has numbers, and otherwise reads one, so that the two cannot disagree.
type coder struct {
	base int64
	row  []byte

	numbers  map[string]uint64
	newTexts []byte
	texts    []string
}

func (c *coder) record(r *control.Record) {
	c.time(&r.Time)
	c.text(&r.Event, &r.Reason)
	number(c, &r.Count)
	// Most records are sums, which end here.
	if c.numbers == nil && len(c.row) == 0 || c.numbers != nil && isSum(r) {
		return
	}
	c.text(&r.Origin, &r.By, &r.Service)
	c.time(&r.Expires)
	number(c, &r.Rung)
	c.flag(&r.Soft)
	c.flag(&r.Known)
	pieces := len(r.Evidence)
	if number(c, &pieces); c.numbers == nil && pieces > 0 {
		r.Evidence = make([]control.Evidence, min(pieces, len(c.row)))
	}
	for i := range r.Evidence {
		e := &r.Evidence[i]
		c.time(&e.Time)
		c.text(&e.Service, &e.Rule, &e.Detail, &e.Method, &e.Path, &e.Sent, &e.Line, &e.UserAgent, &e.Fingerprint)
		number(c, &e.Count)
		number(c, &e.Port)
		c.milliseconds(&e.KernelRTT)
		c.milliseconds(&e.AppRTT)
	}
}

func isSum(r *control.Record) bool {
	return r.Origin == "" && r.By == "" && r.Service == "" && r.Expires.IsZero() && r.Rung == 0 && !r.Soft && !r.Known && len(r.Evidence) == 0
}

// swap writes n, or returns what it has read and true.
func (c *coder) swap(n uint64) (uint64, bool) {
	if c.numbers == nil {
		return takeNumber(&c.row), true
	}
	c.row = binary.AppendUvarint(c.row, n)
	return 0, false
}

func number[N int | uint64](c *coder, field *N) {
	if n, read := c.swap(uint64(*field)); read {
		*field = N(n)
	}
}

func (c *coder) flag(field *bool) {
	var set uint64
	if *field {
		set = 1
	}
	if n, read := c.swap(set); read {
		*field = n != 0
	}
}

func (c *coder) milliseconds(field *float64) {
	if n, read := c.swap(uint64(math.Round(*field * 1000))); read {
		*field = float64(n) / 1000
	}
}

// time is 0 for none, and otherwise one more than the seconds from the block's first, with the sign in the last bit.
func (c *coder) time(field *time.Time) {
	var code uint64
	if c.numbers != nil && !field.IsZero() {
		offset := field.Unix() - c.base
		code = uint64(offset<<1^offset>>63) + 1
	}
	if n, read := c.swap(code); read && n > 0 {
		*field = time.Unix(c.base+(int64((n-1)>>1)^-int64((n-1)&1)), 0).UTC()
	}
}

func (c *coder) text(fields ...*string) {
	for _, field := range fields {
		if c.numbers == nil {
			if n := takeNumber(&c.row); n < uint64(len(c.texts)) {
				*field = c.texts[n]
			}
			continue
		}
		n, known := c.numbers[*field]
		if !known {
			n = uint64(len(c.numbers))
			c.numbers[*field], c.newTexts = n, appendSized(c.newTexts, []byte(*field))
		}
		c.swap(n)
	}
}

// splitTexts makes one string, which the texts share.
func splitTexts(data []byte) []string {
	const usualLength = 16
	whole, texts := string(data), make([]string, 1, 8+len(data)/usualLength)
	for len(data) > 0 {
		size := len(take(&data, takeNumber(&data)))
		end := len(whole) - len(data)
		texts = append(texts, whole[end-size:end])
	}
	return texts
}

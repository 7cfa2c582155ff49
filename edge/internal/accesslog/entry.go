package accesslog

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"time"
)

// Longer texts are cut.
const longestField = 2048

// Entry is a request that has ended.
type Entry struct {
	Time      time.Time  `json:"time"`
	Client    netip.Addr `json:"client"`
	Host      string     `json:"host"`
	Method    string     `json:"method"`
	Target    string     `json:"target"`
	Protocol  string     `json:"protocol"`
	Status    int        `json:"status"`
	Bytes     int64      `json:"bytes"`
	Referer   string     `json:"referer"`
	UserAgent string     `json:"user_agent"`
	// Decision is what the edge did with it, and Reason the rule or the limit behind that.
	Decision string  `json:"decision"`
	Reason   string  `json:"reason"`
	Seconds  float64 `json:"seconds"`
}

func (e *Entry) appendCombined(line []byte) []byte {
	return fmt.Appendf(line, `%v - - [%s] "%s %s %s" %d %d "%s" "%s" "%s" %s "%s" %.3f`+"\n",
		e.Client, e.Time.Format("02/Jan/2006:15:04:05 -0700"), escape(e.Method), escape(e.Target), e.Protocol, e.Status, e.Bytes,
		escape(cmp.Or(e.Referer, "-")), escape(cmp.Or(e.UserAgent, "-")), escape(cmp.Or(e.Host, "-")), e.Decision, escape(cmp.Or(e.Reason, "-")), e.Seconds)
}

func (e Entry) appendJSON(line []byte) []byte {
	for _, field := range []*string{&e.Host, &e.Method, &e.Target, &e.Referer, &e.UserAgent} {
		*field = escape(*field)
	}
	text, _ := json.Marshal(e) // Every field has a form in JSON.
	return append(append(line, text...), '\n')
}

// escape leaves printable ASCII without quotes, so that a client can neither forge a field nor reach a terminal.
func escape(text string) string {
	text = text[:min(len(text), longestField)]
	var clean []byte
	done := 0
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			clean, done = fmt.Appendf(append(clean, text[done:i]...), `\x%02X`, c), i+1
		}
	}
	if done == 0 {
		return text
	}
	return string(clean) + text[done:]
}

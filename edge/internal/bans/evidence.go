package bans

import (
	"cmp"
	"encoding/json"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/hv-edge/hv-edge/edge/control"
)

// MostOffences is how many different offences a ban keeps.
const MostOffences = 3

var (
	// A query runs to the end of a log's quoted field, because a malformed one may hold spaces.
	query    = regexp.MustCompile(`(\?|;(?i:jsessionid))(\\.|[^"])*`)
	userInfo = regexp.MustCompile(`://[^/\s]*(@|$)`)
	// Other protocols may open with a password.
	login = regexp.MustCompile(`(?i)\b(auth|authenticate|authorization|cookie|login|pass)[\s:].*`)
	// A server logs such an opening as it would a request.
	loggedLogin = regexp.MustCompile(`(?i)("(?:\w+ )?(?:auth|authenticate|login|pass)) [^"]*`)
	// A log's format is the operator's, and a form or JSON may name a secret anywhere.
	labelled = regexp.MustCompile(`(?i)(authorization|cookie|pass(?:word|wd)?|secret|token|api[-_]?key|body)(?:\\x22|\\?["'])?\s*[=:].*`)
)

// CleanEvidence bounds and escapes every field, and cuts out queries and credentials.
// The result shares no memory with the request, and cleaning it again escapes nothing twice.
func CleanEvidence(e control.Evidence) control.Evidence {
	e.Count, e.Port = max(1, e.Count), int(uint16(e.Port))
	e.Service, e.Rule, e.Detail = escape(e.Service, 40), escape(e.Rule, 80), escape(e.Detail, 120)
	e.Method, e.Path = escape(e.Method, 16), escape(withoutUser(before(e.Path, "?#;")), 120)
	if e.Sent != "" {
		e.Sent = escape(upTo(withoutUser(opening(before(e.Sent, "?#;\r\n"))), login, labelled), 100)
	}
	if e.Line != "" {
		e.Line = escape(upTo(withoutUser(query.ReplaceAllString(before(e.Line, "\r\n"), "")), loggedLogin, labelled), 240)
	}
	e.UserAgent, e.Fingerprint = escape(e.UserAgent, 140), escape(e.Fingerprint, 40)
	e.KernelRTT, e.AppRTT = roundTrip(e.KernelRTT), roundTrip(e.AppRTT)
	return e
}

// before also bounds the work on text.
func before(text, stops string) string {
	text = text[:min(len(text), 1024)]
	if i := strings.IndexAny(text, stops); i >= 0 {
		return text[:i]
	}
	return text
}

// opening keeps enough of a binary protocol to tell which it is. MQTT and LDAP go on with a password.
func opening(sent string) string {
	if start := sent[:min(len(sent), 12)]; strings.ContainsFunc(start, func(r rune) bool { return r < ' ' }) {
		return start
	}
	return sent
}

// upTo keeps only the first group of each match.
func upTo(text string, secrets ...*regexp.Regexp) string {
	for _, secret := range secrets {
		text = secret.ReplaceAllString(text, "$1")
	}
	return text
}

func withoutUser(text string) string {
	if !strings.Contains(text, "://") {
		return text
	}
	return userInfo.ReplaceAllString(text, "://")
}

func escape(text string, most int) string {
	const digits = "0123456789abcdef"
	// On the stack, since a ban waits for this.
	clean := make([]byte, 0, 256)
	for i := 0; i < len(text) && len(clean) <= most; i++ {
		if c := text[i]; c < ' ' || c > '~' {
			clean = append(clean, '\\', 'x', digits[c>>4], digits[c&15])
		} else {
			clean = append(clean, c)
		}
	}
	if len(clean) > most {
		clean = append(clean[:most-3], "..."...)
	}
	return string(clean)
}

func roundTrip(milliseconds float64) float64 {
	if milliseconds > 0 && milliseconds < 1e7 {
		return math.Round(milliseconds*1000) / 1000
	}
	return 0
}

// Remember adds an offence to the latest few, or counts it with one that is alike.
func Remember(offences []control.Evidence, e control.Evidence) []control.Evidence {
	alike := func(old control.Evidence) bool {
		old.Time, old.Count, old.KernelRTT, old.AppRTT = e.Time, e.Count, e.KernelRTT, e.AppRTT
		return old == e
	}
	if i := slices.IndexFunc(offences, alike); i >= 0 {
		e.Count += offences[i].Count
		offences = slices.Delete(offences, i, i+1)
	} else if len(offences) == MostOffences {
		offences = slices.Delete(offences, 0, 1)
	}
	return append(offences, e)
}

// Clean makes a cause fit to keep, whoever wrote it.
func (c Cause) Clean() Cause {
	c.Service, c.Rule, c.Evidence = escape(c.Service, 40), CleanReason(c.Rule), CleanReason(c.Evidence)
	c.Offences = slices.Clone(c.Offences[max(0, len(c.Offences)-MostOffences):])
	for i, e := range c.Offences {
		c.Offences[i] = CleanEvidence(e)
	}
	return c
}

// Packed is a ban's offences in JSON, which keeps a large table small and a Ban comparable.
type Packed string

func pack(offences []control.Evidence) Packed {
	if len(offences) == 0 {
		return ""
	}
	var packed strings.Builder
	encoder := json.NewEncoder(&packed)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(offences) // An impossible date loses the evidence, and not the ban.
	return Packed(strings.Clone(strings.TrimSpace(packed.String())))
}

// Offences unpacks them, oldest first.
func (p Packed) Offences() (offences []control.Evidence) {
	_ = json.Unmarshal([]byte(cmp.Or(p, "[]")), &offences) // pack wrote it.
	return offences
}

// Package detect finds failed and successful logins in servers' logs. It makes no system call.
package detect

import (
	"bytes"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/match"
)

const (
	// quotedBytes is how much of a line is kept as evidence.
	quotedBytes = 300
	// shortLine keeps a run of empty lines from reserving much memory.
	shortLine = 64
)

// Kind is what a line says about a client.
type Kind string

// The kinds. Other is a line that is understood, and neither of the two.
const (
	Failure Kind = "failure"
	Success Kind = "success"
	Other   Kind = "other"
)

// Finding is what one line says.
type Finding struct {
	Kind Kind
	Addr netip.Addr
	// Connection is shared by the lines of one connection from Addr. It is empty if the line stands alone.
	Connection string
	// Last means that a later line with the same Connection is about another one.
	Last bool
	// FromPage means that a page's script or form may have sent the request, without the visitor knowing.
	FromPage bool
	// At is zero if the line does not say.
	At time.Time
	// Line counts from 1 within a Result.
	Line int
	// Text is set only for the journal.
	Text    string
	Request *Request
}

// IsEvidence reports whether the line can count for or against its address.
func (f *Finding) IsEvidence() bool { return f.Kind != Other || f.Request != nil }

// Quote returns the start of the finding's line, given those that were scanned.
func (f *Finding) Quote(lines []byte) string {
	if f.Text != "" {
		return f.Text
	}
	n := 0
	for line := range bytes.Lines(lines) {
		if n++; n == f.Line {
			line = bytes.Trim(line, "\r\n\x00")
			return string(line[:min(len(line), quotedBytes)])
		}
	}
	return ""
}

// Result is what a run of lines says.
type Result struct {
	Findings          []Finding
	Lines, Understood int
	// Cursor is the journal's name for the last entry.
	Cursor string
}

// Spec is a built-in detector, the operator's patterns, or both.
type Spec struct {
	Detector string
	Patterns []string
	// Service is the name that its entries in the journal go by.
	Service string
	// Rules select the lines of an access log that come with a Request.
	Rules []match.Rule
}

// IsZero reports that there is nothing to look for.
func (s Spec) IsZero() bool { return s.Detector == "" && len(s.Patterns) == 0 }

// builtin knows one server's log.
type builtin struct {
	read func(entry) Finding
	// journal selects its entries, and lastUID is the highest user that may have written them.
	journal []string
	lastUID uint64
}

const lastSystemUID = 999

var builtins = map[string]builtin{
	"sshd":       {readSSH, []string{"SYSLOG_IDENTIFIER=sshd", "SYSLOG_IDENTIFIER=sshd-session", "SYSLOG_IDENTIFIER=sshd-auth"}, 0},
	"postfix":    {readPostfix, []string{"SYSLOG_FACILITY=2"}, lastSystemUID},
	"dovecot":    {readDovecot, []string{"SYSLOG_IDENTIFIER=dovecot"}, lastSystemUID},
	"access-log": {},
}

// Detector is safe for concurrent use.
type Detector struct {
	builtin
	patterns []pattern
	rules    *match.Set
	// unit's entries count whoever runs it. It is empty for a server that runs users' commands.
	unit string
}

type pattern struct {
	*regexp.Regexp
	group int
}

// New checks a Spec.
func New(spec Spec) (*Detector, error) {
	b, ok := builtins[spec.Detector]
	if !ok && spec.Detector != "" {
		return nil, fmt.Errorf("unknown detector %.40q: use sshd, postfix, dovecot or access-log", spec.Detector)
	}
	d := &Detector{builtin: b, rules: match.NewSet(spec.Rules)}
	if spec.Detector == "access-log" {
		d.builtin.read = d.readAccess
	}
	if b.journal == nil {
		d.lastUID, d.unit = lastSystemUID, spec.unit()
	}
	for _, text := range spec.Patterns {
		compiled, err := regexp.Compile(text)
		if err != nil {
			return nil, err
		}
		group := compiled.SubexpIndex("address")
		if named := slices.DeleteFunc(slices.Clone(compiled.SubexpNames()), func(name string) bool { return name == "" }); len(named) == 1 {
			group = compiled.SubexpIndex(named[0])
		}
		if group < 0 {
			return nil, fmt.Errorf(`the pattern %.60q needs a named group for the address, such as (?P<address>\S+)`, text)
		}
		d.patterns = append(d.patterns, pattern{compiled, group})
	}
	return d, nil
}

// Scan reads whole lines: of a log file, or else of "journalctl --output=json".
func (d *Detector) Scan(now time.Time, lines string, journal bool) (r Result) {
	// Parsing a time costs more than the rest, and a busy log repeats it.
	var dated entry
	for line := range strings.Lines(lines) {
		r.Lines++
		// A file that is emptied under its writer begins with a hole.
		line = strings.TrimLeft(strings.TrimRight(line, "\r\n \t"), "\x00")
		var e entry
		if journal {
			if e = journalEntry(line); e.cursor != "" {
				r.Cursor = e.cursor
			}
		} else {
			e = splitSyslog(line)
		}
		f := d.read(e)
		if f.Kind == "" {
			continue
		}
		if r.Understood++; !f.Addr.IsValid() || !f.IsEvidence() && !f.Last {
			continue
		}
		if f.Line = r.Lines; journal && f.IsEvidence() {
			f.Text = e.line[:min(len(e.line), quotedBytes)]
		}
		if f.At.IsZero() && f.Kind != Other {
			if e.header != dated.header || journal {
				dated.header, dated.at = e.header, e.time(now)
			}
			f.At = dated.at
		}
		if r.Findings == nil {
			r.Findings = make([]Finding, 0, min(strings.Count(lines, "\n"), len(lines)/shortLine))
		}
		r.Findings = append(r.Findings, f)
	}
	return r
}

func (d *Detector) read(e entry) (f Finding) {
	if e.uid > d.lastUID && (d.unit == "" || e.unit != d.unit) {
		return f
	}
	if d.builtin.read != nil {
		if f = d.builtin.read(e); f.Kind == Failure || f.Kind == Success {
			return f
		}
	}
	for _, p := range d.patterns {
		groups := p.FindStringSubmatch(e.line)
		if groups == nil && e.message != e.line {
			groups = p.FindStringSubmatch(e.message)
		}
		if groups != nil {
			if addr := parseAddr(groups[p.group]); addr.IsValid() {
				return Finding{Kind: Failure, Addr: addr, At: f.At, Request: f.Request}
			}
		}
	}
	return f
}

// parseAddr also takes a port and brackets. It returns the zero address for anything else, such as a host name.
func parseAddr(text string) netip.Addr {
	addr, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"))
	if err != nil {
		withPort, _ := netip.ParseAddrPort(text)
		addr = withPort.Addr()
	}
	return cidr.Canonical(addr)
}

func hasAnyPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

// cutLast is strings.Cut at the last separator.
func cutLast(text, separator string) (before, after string, found bool) {
	if i := strings.LastIndex(text, separator); i >= 0 {
		return text[:i], text[i+len(separator):], true
	}
	return text, "", false
}

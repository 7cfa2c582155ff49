// Package parse reads the address lists that operators have, recognising each format by its content.
package parse

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
)

const (
	// maxLineBytes bounds a line or a row in the formats that have one entry to each.
	maxLineBytes = 64 << 10
	// maxSets bounds the sets that an export may declare.
	maxSets = 10_000
)

var (
	errLongLine = fmt.Errorf("longer than %d KiB", maxLineBytes>>10)
	errManySets = fmt.Errorf("more than %d sets", maxSets)
)

// Parsed is what a list means.
type Parsed struct {
	Format string
	Set    *cidr.Set
	// Skipped counts the entries that have ended, or never were bans.
	Skipped int
	// Warnings are about the way that the file was read.
	Warnings []string
}

// parser is the state that every format's reader shares.
type parser struct {
	Parsed
	// text is in lower case, with lines that end in \n.
	text string
	now  time.Time
	// line is where an error would be. In JSON, offset says so instead.
	line, offset int
	entries      cidr.SetBuilder
	added        int
	most         int
	// sets names the first few sets of an export that gave entries.
	sets     []string
	setCount int
	lastSet  string
	// oddType and oddScope are those of a decision that CrowdSec does not have of its own.
	oddType, oddScope string
}

// List reads a whole list of at most maxEntries, or says which line is wrong
// and why. Timeouts count from now.
func List(data []byte, now time.Time, maxEntries int) (Parsed, error) {
	data, err := unpack(data)
	if err != nil {
		return Parsed{}, fmt.Errorf("line 1: %w", err)
	}
	text, err := normalise(data)
	if err != nil {
		return Parsed{}, fmt.Errorf("line 1: %w", err)
	}
	p := &parser{text: text, now: now, most: maxEntries}
	if err := p.read(); err != nil {
		return Parsed{}, fmt.Errorf("line %d: %w", max(p.line, 1), err)
	}
	if p.setCount > 1 {
		p.Warnings = append(p.Warnings, fmt.Sprintf("it joins %d sets into one list: %.200q", p.setCount, strings.Join(p.sets, ", ")))
	}
	if p.oddType != "" {
		p.Warnings = append(p.Warnings, fmt.Sprintf("decisions of the type %.40q are left out", p.oddType))
	}
	if p.oddScope != "" {
		p.warn(fmt.Sprintf("decisions with the scope %.40q are left out", p.oddScope))
	}
	p.Set = p.entries.Set()
	return p.Parsed, nil
}

var (
	pythonList = regexp.MustCompile(`^\[[\s{]*u?'`)
	jsonStart  = regexp.MustCompile(`^(\{|\[\s*([\[\]{"]|$)|null$)`)
	nftStart   = regexp.MustCompile(`^table\s.*\{`)
	ipsetStart = regexp.MustCompile(`^(create\s+\S+\s+\w+:|add\s+\S+\s+[0-9a-f]*[.:])`)
)

// read chooses a reader by the first line that is not a comment.
func (p *parser) read() error {
	if at := strings.IndexByte(p.text, 0); at >= 0 {
		p.line = p.lineAt(at)
		return errors.New("this is not text; unpack it first, unless it is one file in gzip, bzip2 or zip")
	}
	first := ""
	for first = range p.lines() {
		break
	}
	// No format shows itself later than this, and patterns are slow.
	overlong := len(first) > maxLineBytes
	first = first[:min(len(first), maxLineBytes)]
	switch {
	case strings.HasPrefix(first, "<"):
		return errors.New("this is a web page, not a list; it may be a server's error page")
	case pythonList.MatchString(first):
		return p.readFail2banBanned()
	case jsonStart.MatchString(first):
		return p.readJSON()
	case nftStart.MatchString(first):
		return p.readNftText()
	case ipsetStart.MatchString(first):
		return p.readIpset("ipset-save", p.ipsetSaveMembers)
	case strings.HasPrefix(first, "name: ") && strings.Contains(p.text, "\nmembers:"):
		return p.readIpset("ipset-list", p.ipsetListMembers)
	case strings.HasPrefix(first, "status for the jail"):
		return p.readFail2banStatus()
	case overlong:
		return p.readPlain()
	}
	// An entry's comment may end in a range, and is no label for it.
	_, comment := cutComment(first)
	commented := comment != "" && startsWithEntry(first)
	for _, f := range lineFormats {
		if f.shape.MatchString(first) && (!commented || f.name != "peerguardian-p2p") {
			return p.readLines(f)
		}
	}
	if table, ok := p.findTable(); ok {
		return p.readTable(table)
	}
	return p.readPlain()
}

// lines yields the lines that are neither blank nor comments, trimmed, and keeps p.line.
func (p *parser) lines() iter.Seq[string] {
	return func(yield func(string) bool) {
		number := 0
		for line := range strings.Lines(p.text) {
			number++
			// Joining two files leaves a byte-order mark inside.
			line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff"))
			if line == "" || line[0] == '#' || line[0] == ';' || strings.HasPrefix(line, `"#`) || strings.HasPrefix(line, "//") {
				continue
			}
			if p.line = number; !yield(line) {
				return
			}
		}
	}
}

func (p *parser) lineAt(offset int) int {
	return 1 + strings.Count(p.text[:min(max(offset, 0), len(p.text))], "\n")
}

// add takes an address, a prefix or a range. The zero expires means never.
func (p *parser) add(text string, expires time.Time) error {
	prefixes, err := parseEntry(make([]netip.Prefix, 0, 1), text)
	if err != nil {
		return err
	}
	return p.addPrefixes(prefixes, expires)
}

func (p *parser) addPrefixes(prefixes []netip.Prefix, expires time.Time) error {
	if !expires.IsZero() && !expires.After(p.now) {
		p.Skipped++
		return nil
	}
	if p.added += len(prefixes); p.added > p.most {
		return fmt.Errorf("more than %d entries", p.most)
	}
	for _, prefix := range prefixes {
		p.entries.Add(prefix, expires)
	}
	return nil
}

// after returns the time that a number of seconds from now stands for.
func (p *parser) after(seconds uint64) time.Time {
	return p.now.Add(time.Duration(min(seconds, 1<<32)) * time.Second)
}

func (p *parser) enterSet(name string) {
	const named = 100
	if name = cmp.Or(name, "?"); name == p.lastSet {
		return
	}
	p.lastSet = name
	if p.setCount++; p.setCount <= named {
		p.sets = append(p.sets, name[:min(len(name), maxEntryBytes)])
	}
}

// warn says each thing once.
func (p *parser) warn(text string) {
	if !slices.Contains(p.Warnings, text) {
		p.Warnings = append(p.Warnings, text)
	}
}

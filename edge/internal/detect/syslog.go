package detect

import (
	"strconv"
	"strings"
	"time"
)

// entry is one line of a log, taken apart.
type entry struct {
	line string
	// The first three are empty in a line that has no syslog header.
	header, program, pid string
	message              string

	// The rest is known only in the journal.
	at        time.Time
	cursor    string
	uid       uint64
	unit      string
	contained bool
}

// mostHeaderWords allows for a weekday, a date, a time, a year or zone, a host and a priority.
const mostHeaderWords = 8

// splitSyslog needs no list of time formats: the program is the first word that ends in a colon.
// A client's words come later in the line, so they cannot pose as a header.
func splitSyslog(line string) entry {
	bare := entry{line: line, message: line}
	rest := line
	if priority, after, ok := strings.Cut(line[:min(len(line), len("<191>"))], ">"); ok && strings.HasPrefix(priority, "<") {
		rest = line[min(len(line), len("<191>"))-len(after):]
	}
	if after, ok := strings.CutPrefix(rest, "1 "); ok {
		return splitRFC5424(bare, after)
	}
	if !startsWithTime(rest) {
		return bare
	}
	header := rest
	for words := 0; words <= mostHeaderWords && rest != ""; words++ {
		var word string
		before := header[:len(header)-len(rest)]
		word, rest, _ = strings.Cut(strings.TrimLeft(rest, " "), " ")
		if tag, ok := strings.CutSuffix(word, ":"); ok {
			program, pid, _ := strings.Cut(strings.TrimSuffix(tag, "]"), "[")
			return entry{line: line, header: before, program: program, pid: pid, message: rest}
		}
	}
	bare.header = header
	return bare
}

func startsWithTime(text string) bool {
	const names = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec Mon Tue Wed Thu Fri Sat Sun "
	return len(text) > 4 && (text[0] == '[' || '0' <= text[0] && text[0] <= '9' || text[3] == ' ' && strings.Contains(names, text[:4]))
}

func splitRFC5424(e entry, rest string) entry {
	fields := strings.SplitN(rest, " ", 6) // time, host, program, process, kind of message
	if len(fields) < 6 {
		return e
	}
	message, plain := strings.CutPrefix(fields[5], "- ")
	if !plain {
		_, message, _ = strings.Cut(message, "] ")
	}
	e.header, e.program, e.pid, e.message = rest, fields[2], fields[3], strings.TrimLeft(message, " \ufeff")
	return e
}

// Each layout also takes a fraction of a second.
var timeLayouts = []struct {
	words  int
	layout string
}{
	{3, "Jan 2 15:04:05"}, {1, time.RFC3339}, {1, "2006-01-02T15:04:05-0700"}, {1, "2006-01-02T15:04:05"},
	{2, time.DateTime}, {2, "2006/01/02 15:04:05"}, {3, "Mon 2006-01-02 15:04:05"}, {5, "Mon Jan 2 15:04:05 2006"},
}

// time returns when the entry was written, or the zero time. Without a zone it is local, and without a year recent.
func (e entry) time(now time.Time) time.Time {
	words := strings.Fields(e.header[:min(len(e.header), 48)])
	if !e.at.IsZero() || len(words) == 0 {
		return e.at
	}
	for _, l := range timeLayouts {
		if len(words) < l.words || (words[0][0] > '9') != (l.layout[0] > '9') {
			continue
		}
		at, err := time.ParseInLocation(l.layout, strings.Join(words[:l.words], " "), now.Location())
		if err != nil {
			continue
		}
		if at.Year() == 0 {
			if at = at.AddDate(now.Year(), 0, 0); at.After(now.AddDate(0, 0, 1)) {
				at = at.AddDate(-1, 0, 0)
			}
		}
		return plausible(at)
	}
	seconds, _ := strconv.ParseFloat(words[0], 64) // Zero is not plausible.
	return fromSeconds(seconds)
}

func fromSeconds(seconds float64) time.Time { return plausible(time.UnixMilli(int64(seconds * 1000))) }

func plausible(at time.Time) time.Time {
	if at = at.UTC(); at.Year() < 2000 || at.Year() > 9000 {
		return time.Time{}
	}
	return at
}

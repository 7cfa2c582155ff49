package parse

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// lineFormat is a format whose every line has one shape.
type lineFormat struct {
	name    string
	shape   *regexp.Regexp
	example string
	// read takes the shape's groups.
	read func(p *parser, fields []string) error
}

const (
	dotted = `(\d+\.\d+\.\d+\.\d+)`
	// gap parts two cells, also after a spreadsheet has saved them.
	gap = `"?(?:\s+|[,;])"?`
	// eMule blocks the ranges below this level.
	emuleAllowedLevel = 128
)

var lineFormats = []lineFormat{
	{
		"dshield", regexp.MustCompile(`^"?(?:start` + gap + `end` + gap + `net|` + dotted + gap + dotted + gap + `\d\d?` + gap + `\d)`),
		"192.0.2.0 192.0.2.255 24 315 ...", (*parser).addDShield,
	},
	{
		"emule-dat", regexp.MustCompile(`^` + dotted + `\s*[-,]\s*` + dotted + `\s*,\s*(\d{1,3})\s*(?:,|$)`),
		"192.0.2.0 - 192.0.2.255 , 0 , label", (*parser).addEmule,
	},
	{
		"peerguardian-p2p", regexp.MustCompile(`^[^#]*[^0-9a-f:#][^#]*:\s*` + dotted + `\s*-\s*` + dotted + `$`),
		"label:192.0.2.0-192.0.2.255", (*parser).addPeerGuardian,
	},
	{
		"fail2ban-banip-with-time", regexp.MustCompile(`^(\S+)\s+[\d-]+ [\d:]+ \+ (-?\d+) = ([\d-]+ [\d:]+)$`),
		"192.0.2.7 2030-01-05 08:00:00 + 600 = 2030-01-05 08:10:00", (*parser).addFail2banTimed,
	},
}

// Once the format is known, a label may be anything.
var anyLabelledRange = regexp.MustCompile(`:\s*` + dotted + `\s*-\s*` + dotted + `$`)

func (p *parser) readLines(f lineFormat) error {
	if p.Format = f.name; f.name == "peerguardian-p2p" {
		f.shape = anyLabelledRange
	}
	for line := range p.lines() {
		if len(line) > maxLineBytes {
			return errLongLine
		}
		fields := f.shape.FindStringSubmatch(line)
		if fields == nil {
			return fmt.Errorf("%.60q is not a line of the %s format, such as %q", line, f.name, f.example)
		}
		if err := f.read(p, fields[1:]); err != nil {
			return err
		}
	}
	return nil
}

func (p *parser) addDShield(fields []string) error {
	if isTitles := fields[0] == ""; isTitles {
		return nil
	}
	return p.add(fields[0]+"-"+fields[1], time.Time{})
}

func (p *parser) addEmule(fields []string) error {
	if level, _ := strconv.Atoi(fields[2]); level >= emuleAllowedLevel {
		p.Skipped++
		return nil
	}
	return p.add(fields[0]+"-"+fields[1], time.Time{})
}

func (p *parser) addPeerGuardian(fields []string) error {
	return p.add(fields[0]+"-"+fields[1], time.Time{})
}

func (p *parser) addFail2banTimed(fields []string) error {
	if permanent := strings.HasPrefix(fields[1], "-"); permanent {
		return p.add(fields[0], time.Time{})
	}
	// fail2ban prints local time, without a zone.
	expires, err := time.ParseInLocation(time.DateTime, fields[2], time.Local)
	if err != nil {
		return fmt.Errorf("%.40q is not a date and time", fields[2])
	}
	return p.add(fields[0], expires)
}

// readFail2banBanned reads the Python lists that "fail2ban-client banned" prints.
func (p *parser) readFail2banBanned() error {
	p.Format = "fail2ban-banned"
	depth := 0
	for line := range p.lines() {
		for line != "" {
			c, size := utf8.DecodeRuneInString(line)
			switch line = line[size:]; {
			case c == '[' || c == '{':
				depth++
			case c == ']' || c == '}':
				depth--
			case c == ',' || unicode.IsSpace(c) || c == 'u' && strings.HasPrefix(line, "'"):
			case c != '\'':
				return fmt.Errorf("unexpected %q in fail2ban's list", string(c))
			default:
				quoted, rest, closed := strings.Cut(line, "'")
				if !closed {
					return errCutShort
				}
				var isJail bool
				if line, isJail = strings.CutPrefix(strings.TrimSpace(rest), ":"); isJail {
					continue
				}
				if err := p.add(quoted, time.Time{}); err != nil {
					return err
				}
			}
		}
	}
	if depth != 0 {
		return errCutShort
	}
	return nil
}

var errCutShort = errors.New("the list is cut short")

func (p *parser) readFail2banStatus() error {
	p.Format = "fail2ban-status"
	complete := false
	for line := range p.lines() {
		_, banned, found := strings.Cut(line, "banned ip list:")
		if _, err := p.addWords(banned); err != nil {
			return err
		}
		complete = found
	}
	if !complete {
		return fmt.Errorf("%w: it does not end with \"Banned IP list\"", errCutShort)
	}
	return nil
}

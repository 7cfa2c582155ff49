package parse

import (
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
)

var (
	fireholHeader = regexp.MustCompile(`(?m)^#\s*ipv4 hash:(ip|net) ipset`)
	fireholCount  = regexp.MustCompile(`(?m)^#\s*entries\s*:.*?(\d+) unique ips`)
)

// headerBytes is how far into a file its header is looked for.
const headerBytes = 16 << 10

func (p *parser) header() string { return p.text[:min(len(p.text), headerBytes)] }

// readPlain reads addresses, prefixes and ranges, any number to a line.
func (p *parser) readPlain() error {
	var lines, words, ranges, pairs int
	spamhaus, doubtful := false, 0
	for line := range p.lines() {
		lines++
		if addr, ok := loneIPv4(line); ok {
			words++
			if err := p.addPrefixes([]netip.Prefix{cidr.Single(addr)}, time.Time{}); err != nil {
				return err
			}
			continue
		}
		entries, comment := cutComment(line)
		spamhaus = spamhaus || strings.HasPrefix(strings.TrimLeft(comment, "; "), "sbl")
		if doubtful == 0 && strings.HasPrefix(comment, ";") && startsWithEntry(strings.TrimSpace(comment[1:])) {
			doubtful = p.line
		}
		if strings.ContainsAny(entries, "-–") {
			entries = closeUpDashes(entries)
			ranges++
		}
		n, err := p.addWords(entries)
		if words += n; err != nil {
			return err
		}
		if n == 2 && !strings.ContainsAny(entries, "/-") {
			pairs++
		}
	}
	if doubtful > 0 {
		p.Warnings = append(p.Warnings, fmt.Sprintf("on line %d, the address after the semicolon is read as a comment; part entries with commas", doubtful))
	}
	if lines > 1 && pairs == lines {
		p.Warnings = append(p.Warnings, "each line is read as two addresses; if they are a range, join them with -")
	}
	switch {
	case fireholHeader.MatchString(p.header()):
		p.Format = "firehol"
		return p.checkFireholCount()
	case spamhaus:
		p.Format = "spamhaus-drop-text"
	case lines > 0 && ranges == lines:
		p.Format = "ranges"
	case lines == 1 && words > 1:
		p.Format = "fail2ban-banip"
	default:
		p.Format = "plain"
	}
	return nil
}

// closeUpDashes makes one word of each range.
func closeUpDashes(text string) string {
	var closed strings.Builder
	closed.Grow(len(text))
	for {
		i := strings.IndexAny(text, "-–")
		if i < 0 {
			closed.WriteString(text)
			return closed.String()
		}
		closed.WriteString(strings.TrimSpace(text[:i]))
		closed.WriteByte('-')
		_, size := utf8.DecodeRuneInString(text[i:])
		text = strings.TrimSpace(text[i+size:])
	}
}

// loneIPv4 is a short cut for the line that long lists are made of.
func loneIPv4(line string) (addr netip.Addr, ok bool) {
	for i := range len(line) {
		if line[i] != '.' && (line[i] < '0' || line[i] > '9') {
			return addr, false
		}
	}
	addr, err := netip.ParseAddr(line)
	return addr, err == nil
}

// cutComment takes a semicolon for a separator only if it has no space before it, and an entry follows at once.
func cutComment(line string) (entries, comment string) {
	for i := range len(line) {
		spaced := i > 0 && (line[i-1] == ' ' || line[i-1] == '\t')
		if line[i] == '#' || line[i] == ';' && (spaced || !startsWithEntry(line[i+1:])) || strings.HasPrefix(line[i:], "//") {
			return line[:i], line[i:]
		}
	}
	return line, ""
}

func startsWithEntry(text string) bool {
	word := text[:min(len(text), maxEntryBytes)]
	if end := strings.IndexFunc(word, isSeparator); end >= 0 {
		word = word[:end]
	}
	_, err := parseEntry(nil, word)
	return err == nil
}

func isSeparator(r rune) bool { return unicode.IsSpace(r) || r == ',' || r == ';' || r == '"' }

func (p *parser) addWords(text string) (words int, err error) {
	for word := range strings.FieldsFuncSeq(text, isSeparator) {
		if _, isMask := maskLength(word); isMask && words > 0 {
			return words, fmt.Errorf("%s looks like a netmask: join it to its address with a slash", word)
		}
		if err := p.add(word, time.Time{}); err != nil {
			if words > 0 && p.added <= p.most {
				err = fmt.Errorf("%w; put # before a comment, or title the address column \"ip\"", err)
			}
			return words, err
		}
		words++
	}
	return words, nil
}

// checkFireholCount notices a download that ended between two lines.
func (p *parser) checkFireholCount() error {
	stated := fireholCount.FindStringSubmatch(p.header())
	if stated == nil {
		return nil
	}
	var covered uint64
	for prefix := range p.entries.Set().All() {
		if prefix.Addr().Is4() {
			covered += 1 << (32 - prefix.Bits())
		}
	}
	if promised, _ := strconv.ParseUint(stated[1], 10, 64); covered < promised {
		return fmt.Errorf("the list is cut short: it holds %d addresses, and its header promises %d; after editing by hand, delete the Entries line", covered, promised)
	}
	return nil
}

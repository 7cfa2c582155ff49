package parse

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

// titleLines is how many lines may come before a table's column titles.
const titleLines = 5

// addressTitles name the column of addresses, best first, without spaces or punctuation.
var addressTitles = []string{"ip", "ipaddress", "prefix", "ipprefix", "cidr", "ips", "ipaddresses", "sourceip", "srcip", "address", "addresses", "network", "subnet", "range", "iprange", "ipaddr"}

// widthTitles name a column that would make each address a wider entry.
var widthTitles = []string{"mask", "netmask", "subnetmask", "prefixlength", "prefixlen", "prefix", "cidr"}

// table is a CSV file's layout.
type table struct {
	comma   rune
	titles  []string
	address int
	// line is that of the titles.
	line int
}

func (t *table) has(title string) bool { return slices.Contains(t.titles, title) }

func (t *table) cell(row []string, title string) string {
	if i := slices.Index(t.titles, title); i >= 0 && i < len(row) {
		return strings.TrimSpace(row[i])
	}
	return ""
}

// findTable looks for column titles ahead of the first entry.
func (p *parser) findTable() (t table, found bool) {
	tried := 0
	for line := range p.lines() {
		if tried++; tried > titleLines || len(line) > headerBytes || startsWithEntry(strings.TrimPrefix(line, `"`)) {
			break
		}
		for _, comma := range ",;\t|" {
			titles := strings.Split(strings.Map(func(r rune) rune {
				if r != comma && strings.ContainsRune("\"_- \t", r) {
					return -1
				}
				return r
			}, line), string(comma))
			for _, title := range addressTitles {
				if i := slices.Index(titles, title); i >= 0 {
					return table{comma, titles, i, p.line}, true
				}
			}
		}
	}
	return t, false
}

func (p *parser) readTable(t table) error {
	if i := slices.IndexFunc(widthTitles, func(title string) bool { return t.has(title) && title != t.titles[t.address] }); i >= 0 {
		p.Warnings = append(p.Warnings, fmt.Sprintf("the column %q is not read; to use it, join it to the address with a slash", widthTitles[i]))
	}
	body := p.text
	for range t.line {
		_, body, _ = strings.Cut(body, "\n")
	}
	add := p.addRow
	switch p.Format = "csv"; {
	case t.has("action") && t.has("expiration"):
		p.Format, add = "cscli-raw", p.addDecisionRow
	case t.has("abuseconfidencescore"):
		p.Format = "abuseipdb-blacklist-csv"
	case t.has("categories") && t.has("reportdate"):
		p.Format = "abuseipdb-bulk-csv"
		body = strings.NewReplacer(`\\`, `\`, `\"`, `""`).Replace(body)
	}
	// A row takes forty bytes for each of its cells, and quotes let it span lines.
	allowance := &io.LimitedReader{R: strings.NewReader(body)}
	rows := csv.NewReader(allowance)
	rows.Comma, rows.Comment, rows.FieldsPerRecord, rows.ReuseRecord = t.comma, '#', -1, true
	rows.TrimLeadingSpace = t.comma != '\t'
	short := false
	for {
		start := rows.InputOffset()
		allowance.N = maxLineBytes
		row, err := rows.Read()
		if allowance.N == 0 {
			p.line = t.line + 1 + strings.Count(body[:start], "\n")
			return errLongLine
		}
		if bad, ok := errors.AsType[*csv.ParseError](err); ok {
			p.line = t.line + bad.StartLine
			return fmt.Errorf("malformed CSV: %w", bad.Err)
		}
		if errors.Is(err, io.EOF) {
			break
		}
		if strings.TrimSpace(strings.Join(row, "")) == "" {
			continue
		}
		line, _ := rows.FieldPos(0)
		p.line = t.line + line
		if len(row) <= t.address {
			return fmt.Errorf("the row has no %q column", t.titles[t.address])
		}
		// A row that ends in its address may have lost that address's last digits.
		short = len(row) == t.address+1 && len(row) < len(t.titles) && p.Format != "csv"
		if err := add(&t, row); err != nil {
			return err
		}
	}
	if short {
		return fmt.Errorf("%w: its last row lacks columns", errCutShort)
	}
	return nil
}

// addRow honours the expires column that "hv-edge bans --csv" writes.
func (p *parser) addRow(t *table, row []string) error {
	expires, err := parseExpiry(t.cell(row, "expires"))
	if err != nil {
		return err
	}
	return p.add(row[t.address], expires)
}

func parseExpiry(text string) (expires time.Time, err error) {
	if text == "" {
		return expires, nil
	}
	if expires, err = time.Parse(time.RFC3339, strings.ToUpper(text[:min(len(text), maxEntryBytes)])); err != nil {
		return expires, fmt.Errorf("the expiry %.40q is not a time such as 2030-01-05T08:00:00Z", text)
	}
	return expires, nil
}

func (p *parser) addDecisionRow(t *table, row []string) error {
	scope, value, _ := strings.Cut(strings.TrimSpace(row[t.address]), ":")
	simulated := t.cell(row, "simulated")
	if t.has("simulated") && simulated != "true" && simulated != "false" {
		return fmt.Errorf("simulated is %.20q, not true or false", cmp.Or(simulated, "missing"))
	}
	return p.addDecision(decision{
		Scope: scope, Value: value, Type: t.cell(row, "action"), Duration: t.cell(row, "expiration"), Simulated: simulated == "true",
	})
}

package parse

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
)

// document has the keys that tell the JSON formats apart.
type document struct {
	Nftables []struct{ Set *nftSet }
	// Data is AbuseIPDB's.
	Data []struct{ IPAddress string }
	// The rest are Spamhaus's: an entry, or the count that ends a list.
	CIDR, Type string
	Records    int
}

// decision is one of CrowdSec's.
type decision struct {
	Scope, Value, Type, Duration string
	Simulated                    bool
}

// alert holds decisions. CrowdSec's API also gives them bare.
type alert struct {
	decision
	Decisions []decision
	Scenario  string
}

var errUnknownJSON = errors.New("this JSON is not from Spamhaus, nft, cscli or AbuseIPDB; it may be a server's error message")

func (p *parser) readJSON() error {
	start := 0
	for range p.line - 1 {
		start += strings.IndexByte(p.text[start:], '\n') + 1
	}
	values := json.NewDecoder(strings.NewReader(p.text[start:]))
	p.line = 0
	uncounted := 0
	for {
		var value json.RawMessage
		err := values.Decode(&value)
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			err = p.readValue(value, &uncounted)
		}
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return p.failAtEnd(errCutShort)
		}
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			p.line = p.syntaxLine(start+int(values.InputOffset()), syntax)
			return fmt.Errorf("malformed JSON: %w", err)
		}
		if err != nil {
			if _, located := errors.AsType[entryError](err); !located {
				p.line = p.lineAt(start + int(values.InputOffset()) - len(value))
			}
			return err
		}
	}
	if uncounted > 0 {
		return p.failAtEnd(fmt.Errorf("%w: its closing metadata line is missing", errCutShort))
	}
	return nil
}

// syntaxLine reads the faulty value again, because a decoder leaves whitespace out of its offset.
func (p *parser) syntaxLine(start int, syntax *json.SyntaxError) int {
	errors.As(json.Unmarshal([]byte(p.text[start:]), new(struct{})), &syntax)
	return p.lineAt(start + int(syntax.Offset) - 1)
}

func (p *parser) failAtEnd(err error) error {
	p.line = p.lineAt(len(strings.TrimRight(p.text, " \t\n")))
	return err
}

// readValue reads one top-level value. uncounted is the Spamhaus entries since the last count.
func (p *parser) readValue(value json.RawMessage, uncounted *int) error {
	if value[0] != '{' {
		return p.readArray(value)
	}
	var d document
	if json.Unmarshal(value, &d) != nil {
		return errUnknownJSON
	}
	switch {
	case d.Nftables != nil:
		return p.readNftJSON(&d)
	case d.Data != nil:
		p.Format = "abuseipdb-json"
		for _, report := range d.Data {
			if err := p.add(report.IPAddress, time.Time{}); err != nil {
				return err
			}
		}
		return nil
	case d.CIDR != "":
		*uncounted++
		return p.add(d.CIDR, time.Time{})
	case d.Type != "metadata":
		return errUnknownJSON
	case d.Records > *uncounted:
		return fmt.Errorf("%w: it holds %d of the %d records that it promises", errCutShort, *uncounted, d.Records)
	}
	p.Format, *uncounted = "spamhaus-drop-jsonl", 0
	return nil
}

func (p *parser) readArray(value json.RawMessage) error {
	var entries []string
	if json.Unmarshal(value, &entries) == nil && len(entries) > 0 {
		p.Format = "json"
		for _, entry := range entries {
			if err := p.add(entry, time.Time{}); err != nil {
				return err
			}
		}
		return nil
	}
	p.Format = "cscli-json"
	var alerts []alert
	if json.Unmarshal(value, &alerts) != nil {
		return errUnknownJSON
	}
	for _, a := range alerts {
		if a.Value != "" {
			a.Decisions = append(a.Decisions, a.decision)
		} else if a.Decisions == nil && a.Scenario == "" {
			return errUnknownJSON
		}
		for _, d := range a.Decisions {
			d.Simulated = d.Simulated || a.Simulated
			if err := p.addDecision(d); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *parser) addDecision(d decision) error {
	if d.Type != "ban" && d.Type != "captcha" {
		p.oddType = d.Type
	}
	left, err := time.ParseDuration(d.Duration)
	switch {
	case err != nil:
		return entryError{fmt.Errorf("%.40q is not a duration such as 3h41m7s", d.Duration), d.Duration}
	case d.Type != "ban" || d.Simulated || d.Scope != "ip" && d.Scope != "range":
		p.Skipped++
		return nil
	}
	return p.add(d.Value, p.now.Add(left))
}

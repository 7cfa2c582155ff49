package parse

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// JSON is walked where it lies, since a decoded copy can take fifty times the room.

var errUnknownJSON = errors.New("this JSON is not from a known source, and has no addresses under a key such as \"ip\" or \"prefixes\"; it may be a server's error message")

func (p *parser) readJSON() error {
	for range p.line - 1 {
		p.offset += strings.IndexByte(p.text[p.offset:], '\n') + 1
	}
	err := p.readValues()
	p.line = p.lineAt(p.offset)
	return err
}

// readValues reads one value, or several in a row as in JSON Lines.
func (p *parser) readValues() error {
	end := len(strings.TrimRight(p.text, " \t\n"))
	var scratch []byte
	uncounted := 0
	for at := p.offset; at < end; {
		at = end - len(strings.TrimLeft(p.text[at:end], " \t\n"))
		value := firstValue(p.text[at:end])
		value.Index, p.offset = at, at
		at += len(value.Raw)
		// gjson takes malformed text in silence, and its own check has no limit on depth.
		if scratch = append(scratch[:0], value.Raw...); !json.Valid(scratch) {
			return p.explainSyntax(scratch)
		}
		if err := p.readValue(value, &uncounted); err != nil {
			return err
		}
	}
	if p.offset = end; uncounted > 0 {
		return fmt.Errorf("%w: its closing metadata line is missing", errCutShort)
	}
	return nil
}

// firstValue gives all of text if that does not start with a value.
func firstValue(text string) (value gjson.Result) {
	gjson.ForEachLine(text, func(first gjson.Result) bool { value = first; return false })
	if value.Raw == "" || !strings.HasPrefix(text, value.Raw) {
		return gjson.Result{Raw: text}
	}
	return value
}

func (p *parser) explainSyntax(value []byte) error {
	err := json.Unmarshal(value, new(struct{}))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		p.offset += int(syntax.Offset) - 1
		// At the end of the text, the decoder tries a space.
		if int(syntax.Offset) == len(value) && (strings.Contains(err.Error(), "unexpected end") || strings.Contains(err.Error(), "' '")) {
			return errCutShort
		}
	}
	return fmt.Errorf("malformed JSON: %w", err)
}

// members yields an object's keys and values, or an array's values, and keeps p.offset.
func (p *parser) members(of gjson.Result) iter.Seq2[string, gjson.Result] {
	return func(yield func(string, gjson.Result) bool) {
		if of.Type != gjson.JSON {
			return
		}
		of.ForEach(func(key, value gjson.Result) bool {
			p.offset = value.Index
			return yield(key.Str, value)
		})
	}
}

// field returns the value of a key, without moving p.offset.
func field(of gjson.Result, key string) (found gjson.Result) {
	if of.IsObject() {
		of.ForEach(func(name, value gjson.Result) bool {
			if name.Str == key {
				found = value
			}
			return name.Str != key
		})
	}
	return found
}

func firstElement(of gjson.Result) (first gjson.Result) {
	if of.IsArray() {
		of.ForEach(func(_, value gjson.Result) bool { first = value; return false })
	}
	return first
}

// readValue reads one top-level value. uncounted is the Spamhaus entries since the last count.
func (p *parser) readValue(value gjson.Result, uncounted *int) error {
	if first := firstElement(value); value.Type == gjson.Null || value.IsArray() && (!first.Exists() || isCrowdSec(first)) {
		return p.readAlerts(value)
	}
	if cidr := field(value, "cidr"); cidr.Type == gjson.String {
		*uncounted++
		return p.add(cidr.Str, time.Time{})
	}
	if nftables := field(value, "nftables"); nftables.IsArray() {
		return p.readNftJSON(nftables)
	}
	if field(value, "type").Str == "metadata" {
		if promised := field(value, "records").Int(); promised > int64(*uncounted) {
			return fmt.Errorf("%w: it holds %d of the %d records that it promises", errCutShort, *uncounted, promised)
		}
		p.Format, *uncounted = "spamhaus-drop-jsonl", 0
		return nil
	}
	data := field(value, "data")
	if first := firstElement(data); data.IsArray() && (!first.Exists() || field(first, "ipaddress").Exists()) {
		p.Format = "abuseipdb-json"
		_, err := p.readArray(data, "data", 0)
		return err
	}
	p.Format = "json"
	return p.readDocument(value)
}

// decision is one of CrowdSec's.
type decision struct {
	Scope, Value, Type, Duration string
	Simulated                    bool
}

func isCrowdSec(alert gjson.Result) bool {
	return field(alert, "decisions").Exists() || field(alert, "value").Exists() ||
		field(alert, "scenario").Exists() && !field(alert, "ip").Exists()
}

// readAlerts reads CrowdSec's alerts, which hold decisions. Its API also gives them bare.
func (p *parser) readAlerts(alerts gjson.Result) error {
	p.Format = "cscli-json"
	for _, alert := range p.members(alerts) {
		if !isCrowdSec(alert) {
			return errUnknownJSON
		}
		add := func(d gjson.Result, simulated bool) error {
			if flag := field(d, "simulated").String(); flag != "" && flag != "true" && flag != "false" {
				return fmt.Errorf("simulated is %.20q, not true or false", flag)
			}
			return p.addDecision(decision{
				Scope: field(d, "scope").Str, Value: field(d, "value").Str, Type: field(d, "type").Str,
				Duration: field(d, "duration").Str, Simulated: simulated || field(d, "simulated").Bool(),
			})
		}
		simulated := field(alert, "simulated").Bool()
		if field(alert, "value").Exists() {
			if err := add(alert, simulated); err != nil {
				return err
			}
		}
		for _, d := range p.members(field(alert, "decisions")) {
			if err := add(d, simulated); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *parser) addDecision(d decision) error {
	d.Scope, d.Type = strings.TrimSpace(d.Scope), strings.TrimSpace(d.Type)
	if d.Type != "ban" && d.Type != "captcha" {
		p.oddType = d.Type
	}
	if d.Scope != "ip" && d.Scope != "range" && d.Scope != "country" && d.Scope != "as" {
		p.oddScope = d.Scope
	}
	// The library's error copies the text, several times over.
	left, err := time.ParseDuration(d.Duration[:min(len(d.Duration), maxEntryBytes)])
	switch {
	case err != nil:
		return fmt.Errorf("%.40q is not a duration such as 3h41m7s", d.Duration)
	case d.Type != "ban" || d.Simulated || d.Scope != "ip" && d.Scope != "range":
		p.Skipped++
		return nil
	}
	return p.add(d.Value, p.now.Add(left))
}

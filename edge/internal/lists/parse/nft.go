package parse

import (
	"errors"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

var (
	errNoAddressSet = errors.New("there is no set of IPv4 or IPv6 addresses in it")
	errNftScript    = errors.New(`only nft can tell what this line does: load the file, and import the output of "nft list set"`)
)

func isAddressType(name string) bool { return name == "ipv4_addr" || name == "ipv6_addr" }

func (p *parser) readNftJSON(items gjson.Result) error {
	for _, item := range p.members(items) {
		// The type is a list in a set of concatenations.
		set := field(item, "set")
		if !isAddressType(field(set, "type").Str) {
			continue
		}
		p.enterSet(field(set, "name").Str)
		for _, element := range p.members(field(set, "elem")) {
			if err := p.addNftElement(element); err != nil {
				return err
			}
		}
	}
	if p.Format = "nft-json"; p.sets == nil {
		p.offset = items.Index
		return errNoAddressSet
	}
	return nil
}

func (p *parser) addNftElement(value gjson.Result) error {
	var expires time.Time
	if len(value.Raw) > maxLineBytes {
		return errLongLine
	}
	if wrapper := field(value, "elem"); wrapper.Exists() {
		// The time that is left overrides the whole timeout.
		for _, key := range [...]string{"timeout", "expires"} {
			text := field(wrapper, key).String()
			if text == "" || key == "timeout" && text == "0" {
				continue
			}
			seconds, err := strconv.ParseUint(text, 10, 64)
			if err != nil {
				return fmt.Errorf("%s is %.40q, not a number of seconds", key, text)
			}
			expires = p.after(seconds)
		}
		value = field(wrapper, "val")
	}
	if value.Type == gjson.String {
		return p.add(value.Str, expires)
	}
	if prefix := field(value, "prefix"); prefix.Exists() {
		return p.add(field(prefix, "addr").Str+"/"+field(prefix, "len").String(), expires)
	}
	if ends := field(value, "range").Array(); len(ends) == 2 {
		return p.add(ends[0].Str+"-"+ends[1].Str, expires)
	}
	return fmt.Errorf("the element %.60q is not an address, a prefix or a range", value.Raw)
}

var nftTimeLeft = regexp.MustCompile(`.*\b(?:timeout|expires) (?:(\d{1,6})d)?((?:\d+[hms]+)*)`)

// withoutNftComments leaves out what is quoted, and what follows a #.
func withoutNftComments(line string) string {
	if !strings.ContainsAny(line, `"#`) {
		return line
	}
	var kept strings.Builder
	kept.Grow(len(line))
	for {
		i := strings.IndexAny(line, `"#`)
		if i < 0 {
			kept.WriteString(line)
			return kept.String()
		}
		if kept.WriteString(line[:i]); line[i] == '#' {
			return kept.String()
		}
		if _, after, closed := strings.Cut(line[i+1:], `"`); closed {
			line = after
		} else {
			line = line[i+1:]
			kept.WriteByte('"')
		}
	}
}

// readNftText reads what "nft list set" and "nft list ruleset" print, and files for "nft -f".
func (p *parser) readNftText() error {
	p.Format = "nft"
	set, inElements, depth := "", false, 0
	// holdsAddresses has every set that has been declared.
	holdsAddresses := map[string]bool{}
	for statement, end := range p.nftStatements() {
		depth += strings.Count(end, "{") - strings.Count(end, "}")
		if inElements {
			for element := range strings.SplitSeq(statement, ",") {
				if err := p.addNftText(strings.TrimSpace(element)); err != nil {
					return err
				}
			}
			inElements = end != "}"
			continue
		}
		// Only a rule's own set of addresses makes so long a statement, and that is no part of the list.
		statement = statement[:min(len(statement), maxLineBytes)]
		words := strings.Fields(strings.Replace(statement, "=", " ", 1))
		if len(words) > 1 && (words[0] == "add" || words[0] == "create") {
			words = words[1:]
		}
		if len(words) == 0 {
			continue
		}
		switch words[0] {
		case "chain", "ct":
			// These have a type too, and may share a set's name.
			set = ""
		case "set", "map":
			set = words[len(words)-1]
			if holdsAddresses[set] = false; len(holdsAddresses) > maxSets {
				return errManySets
			}
		case "type", "typeof":
			kind := strings.Join(words[1:], " ")
			if holdsAddresses[set] = isAddressType(kind) || kind == "ip saddr" || kind == "ip6 saddr"; holdsAddresses[set] {
				p.enterSet(set)
			}
		case "element", "elements":
			if words[0] == "element" {
				set = words[len(words)-1]
			}
			wanted, declared := holdsAddresses[set]
			if inElements = wanted; !declared || wanted && end != "{" {
				return errNftScript
			}
		case "delete", "include":
			if words[0] == "include" || slices.Contains(words, "element") {
				return errNftScript
			}
		}
	}
	if depth != 0 {
		return errCutShort
	}
	if p.sets == nil {
		return errNoAddressSet
	}
	return nil
}

// nftStatements yields each stretch of text, with the brace or semicolon that ends it, if any.
func (p *parser) nftStatements() iter.Seq2[string, string] {
	return func(yield func(statement, end string) bool) {
		for line := range p.lines() {
			line = withoutNftComments(line)
			for i := strings.IndexAny(line, "{};"); i >= 0; i = strings.IndexAny(line, "{};") {
				if !yield(line[:i], line[i:i+1]) {
					return
				}
				line = line[i+1:]
			}
			if !yield(line, "") {
				return
			}
		}
	}
}

func (p *parser) addNftText(element string) error {
	entry, options, _ := strings.Cut(element, " ")
	if entry == "" {
		return nil
	}
	if len(options) > maxLineBytes {
		return errLongLine
	}
	var expires time.Time
	if left := nftTimeLeft.FindStringSubmatch(options); left != nil && left[1]+left[2] != "" {
		days, _ := strconv.Atoi(left[1])
		rest, err := time.ParseDuration("0s" + left[2])
		if err != nil {
			return fmt.Errorf("%.40q is not a duration", left[2])
		}
		expires = p.now.AddDate(0, 0, days).Add(rest)
	}
	return p.add(entry, expires)
}

package parse

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	errNoAddressSet = errors.New("there is no set of IPv4 or IPv6 addresses in it")
	errNftScript    = errors.New(`only nft can tell what this line does: load the file, and import the output of "nft list set"`)
)

func isAddressType(name string) bool { return name == "ipv4_addr" || name == "ipv6_addr" }

type nftSet struct {
	Name string
	// Type is a list in a set of concatenations.
	Type json.RawMessage
	Elem []json.RawMessage
}

// nftElement is any element that is not a bare address.
type nftElement struct {
	Prefix *struct {
		Addr string
		Len  json.Number
	}
	Range []string
	Elem  *struct {
		Val              json.RawMessage
		Timeout, Expires *uint64
	}
}

func (p *parser) readNftJSON(d *document) error {
	for _, item := range d.Nftables {
		if item.Set == nil || !isAddressType(strings.Trim(string(item.Set.Type), `"`)) {
			continue
		}
		p.enterSet(item.Set.Name)
		for _, element := range item.Set.Elem {
			if err := p.addNftElement(element, time.Time{}, true); err != nil {
				return err
			}
		}
	}
	if p.Format = "nft-json"; p.sets == nil {
		return errNoAddressSet
	}
	return nil
}

func (p *parser) addNftElement(value json.RawMessage, expires time.Time, outermost bool) error {
	var addr string
	if json.Unmarshal(value, &addr) == nil {
		return p.add(addr, expires)
	}
	var e nftElement
	switch err := json.Unmarshal(value, &e); {
	case err != nil:
	case e.Prefix != nil:
		return p.add(e.Prefix.Addr+"/"+e.Prefix.Len.String(), expires)
	case len(e.Range) == 2:
		return p.add(e.Range[0]+"-"+e.Range[1], expires)
	case e.Elem != nil && outermost:
		if e.Elem.Expires != nil {
			expires = p.after(*e.Elem.Expires)
		} else if e.Elem.Timeout != nil && *e.Elem.Timeout > 0 {
			expires = p.after(*e.Elem.Timeout)
		}
		return p.addNftElement(e.Elem.Val, expires, false)
	}
	return fmt.Errorf("the element %.60q is not an address, a prefix or a range", value)
}

var (
	nftComment  = regexp.MustCompile(`"[^"]*"|#.*`)
	nftTimeLeft = regexp.MustCompile(`.*\b(?:timeout|expires) (?:(\d{1,6})d)?((?:\d+[hms]+)*)`)
)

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
			holdsAddresses[set] = false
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
			line = nftComment.ReplaceAllString(line, "")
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

package listfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var errNoAddressSet = errors.New("there is no set of IPv4 or IPv6 addresses in it")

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

// readNftText reads what "nft list set" and "nft list ruleset" print.
func (p *parser) readNftText() error {
	p.Format = "nft"
	set, wanted, inElements, depth := "", false, false, 0
	for line := range p.lines() {
		line = nftComment.ReplaceAllString(line, "")
		depth += strings.Count(line, "{") - strings.Count(line, "}")
		switch word, rest, _ := strings.Cut(line, " "); word {
		case "set", "map", "chain":
			set, wanted = strings.Trim(rest, " {"), false
		case "type", "typeof":
			if wanted = isAddressType(strings.Trim(rest, " ;")) || rest == "ip saddr" || rest == "ip6 saddr"; wanted {
				p.enterSet(set)
			}
		case "elements":
			_, line, inElements = strings.Cut(rest, "{")
		}
		if !inElements || !wanted {
			inElements = false
			continue
		}
		elements, _, closed := strings.Cut(line, "}")
		inElements = !closed
		for element := range strings.SplitSeq(elements, ",") {
			if err := p.addNftText(strings.TrimSpace(element)); err != nil {
				return err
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

package parse

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// Crawlers, clouds and feeds each publish JSON of their own shape. What they share is an
// array, at some depth, of addresses or of records that have one under a telling key.

// maxDepth bounds the work, since each level of nesting is another pass over its text.
const maxDepth = 8

var (
	// familyKey holds one family's address, and a record may have both.
	familyKey = regexp.MustCompile(`^ipv[46](prefix|address|cidr|range)?$`)
	// arrayKey promises addresses, so that anything else under it is an error.
	arrayKey = regexp.MustCompile(`^(ip|ipv[46]|address)?(ips|prefixes|cidrs|addresses|ranges|networks|subnets)$|^ipv[46]$`)
)

// plainKey leaves out a key's punctuation, as is done for a column's title.
func plainKey(key string) string {
	if len(key) > maxEntryBytes {
		return ""
	}
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || r == ' ' {
			return -1
		}
		return r
	}, key)
}

func (p *parser) readDocument(value gjson.Result) error {
	var found bool
	var err error
	switch {
	case reportsAnError(value):
	case p.addressesOf(value).any() && !p.promisesArray(value):
		found, err = p.readRecord(value)
	default:
		found, err = p.readNested(value, "", 0)
	}
	if err == nil && !found {
		p.offset = value.Index
		return errUnknownJSON
	}
	return err
}

// reportsAnError matters because such an answer may well name the address that asked, or hold an empty list.
func reportsAnError(answer gjson.Result) bool {
	problem := field(answer, "error")
	return problem.Str != "" || problem.Bool() || problem.IsObject() || problem.Num != 0 ||
		firstElement(field(answer, "errors")).Exists() || field(answer, "success").Type == gjson.False
}

func (p *parser) promisesArray(object gjson.Result) bool {
	for key, value := range p.members(object) {
		if value.IsArray() && arrayKey.MatchString(plainKey(key)) {
			return true
		}
	}
	return false
}

// readNested reads every array of addresses in value. One that is empty counts as found if its key promises addresses.
func (p *parser) readNested(value gjson.Result, key string, depth int) (found bool, err error) {
	switch {
	case value.Type != gjson.JSON:
		return false, nil
	case depth > maxDepth:
		return false, fmt.Errorf("the JSON is nested more than %d deep", maxDepth)
	case value.IsArray():
		return p.readArray(value, key, depth)
	}
	for key, inner := range p.members(value) {
		here, err := p.readNested(inner, key, depth+1)
		if found = found || here; err != nil {
			return false, err
		}
	}
	return found, nil
}

// readArray takes all of an array's elements as entries, or none.
func (p *parser) readArray(array gjson.Result, key string, depth int) (found bool, err error) {
	promised, other := depth == 0 || arrayKey.MatchString(plainKey(key)), -1
	if !firstElement(array).Exists() {
		return promised, nil
	}
	entries := false
	for _, element := range p.members(array) {
		var isEntry bool
		if element.Type == gjson.JSON {
			isEntry, err = p.readRecord(element)
		} else if isEntry = promised || entries || isAddress(element.Str); isEntry {
			err = p.add(cmp.Or(element.Str, strings.Trim(element.Raw, `"`)), time.Time{})
		}
		if err == nil && !isEntry {
			var below bool
			below, err = p.readNested(element, key, depth+1)
			if found = found || below; other < 0 {
				other = element.Index
			}
		}
		if err != nil {
			return false, err
		}
		if entries = entries || isEntry; entries && other >= 0 {
			p.offset = other
			return false, fmt.Errorf("%.40q has no address, as others in its array do", p.text[other:])
		}
	}
	// Such keys may as well be "allow" and "deny".
	if entries && !promised {
		p.enterSet(key)
	}
	return found || entries, nil
}

// isAddress is a quick look, which leaves a malformed entry for add to refuse.
func isAddress(text string) bool {
	if text = strings.TrimSpace(text); len(text) > maxEntryBytes || !strings.ContainsAny(text, ".:") {
		return false
	}
	if end := strings.IndexAny(text, "/- "); end >= 0 {
		text = text[:end]
	}
	if strings.Trim(text, "0123456789abcdef.:") != "" {
		return false
	}
	_, err := parseAddr(text)
	return err == nil
}

// record is what an object says of its addresses.
type record struct {
	// best is under the best of addressTitles.
	best, ipv4, ipv6 gjson.Result
	// width is a key that would make best a wider entry.
	width   string
	expires gjson.Result
}

func (r record) any() bool { return r.best.Exists() || r.ipv4.Exists() || r.ipv6.Exists() }

func (p *parser) addressesOf(object gjson.Result) (r record) {
	if !object.IsObject() {
		return r
	}
	rank, widths := len(addressTitles), make([]string, 0, 2)
	for key, value := range p.members(object) {
		if value.Type == gjson.Null || value.Type == gjson.JSON || value.Raw == `""` {
			continue
		}
		key = plainKey(key)
		if slices.Contains(widthTitles, key) && len(widths) < cap(widths) {
			widths = append(widths, key)
		}
		switch i := slices.Index(addressTitles, key); {
		case key == "expires":
			r.expires = value
		case value.Type != gjson.String:
		case i >= 0 && i < rank:
			r.best, rank = value, i
		case strings.HasPrefix(key, "ipv4") && familyKey.MatchString(key):
			r.ipv4 = value
		case strings.HasPrefix(key, "ipv6") && familyKey.MatchString(key):
			r.ipv6 = value
		}
	}
	for _, key := range widths {
		if r.best.Exists() && key != addressTitles[rank] && !strings.Contains(r.best.Str, "/") {
			r.width = key
		}
	}
	return r
}

func (p *parser) readRecord(object gjson.Result) (found bool, err error) {
	r := p.addressesOf(object)
	if !r.any() {
		return false, nil
	}
	if r.width != "" {
		p.warn(fmt.Sprintf("the key %q is not read; to use it, join it to the address with a slash", r.width))
	}
	p.offset = r.expires.Index
	expires, err := parseExpiry(r.expires.String())
	if err != nil {
		return false, err
	}
	for _, address := range [...]gjson.Result{r.best, r.ipv4, r.ipv6} {
		if !address.Exists() {
			continue
		}
		p.offset = address.Index
		if err := p.add(address.Str, expires); err != nil {
			return false, err
		}
	}
	return true, nil
}

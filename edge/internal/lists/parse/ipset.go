package parse

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gaissmai/bart"
	"go4.org/netipx"
)

const maxHoles = 1000

// member is one line of a set.
type member struct {
	set      *ipset
	prefixes []netip.Prefix
	expires  time.Time
	nomatch  bool
}

type ipset struct {
	name string
	// timeout is in seconds, for members that give none. netmask widens each member.
	timeout, netmask uint64
}

// readIpset takes two passes, because a nomatch entry cuts a hole wherever it stands.
func (p *parser) readIpset(format string, members func(visit func(member) error) error) error {
	p.Format = format
	holes, count := map[string]*bart.Lite{}, 0
	if strings.Contains(p.text, "nomatch") {
		err := members(func(m member) error {
			if !m.nomatch {
				return nil
			}
			if count += len(m.prefixes); count > maxHoles {
				return fmt.Errorf("more than %d nomatch entries", maxHoles)
			}
			if holes[m.set.name] == nil {
				holes[m.set.name] = new(bart.Lite)
			}
			for _, prefix := range m.prefixes {
				holes[m.set.name].Insert(prefix)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return members(func(m member) error {
		if m.nomatch {
			return nil
		}
		p.enterSet(m.set.name)
		if holes[m.set.name] == nil {
			return p.addPrefixes(m.prefixes, m.expires)
		}
		var left netipx.IPSetBuilder
		for _, prefix := range m.prefixes {
			left.AddPrefix(prefix)
			for hole := range holes[m.set.name].Subnets(prefix) {
				// Counting the holes bounds the work on a wide entry that is repeated.
				p.added++
				left.RemovePrefix(hole)
			}
		}
		rest, err := left.IPSet()
		if err != nil {
			return err
		}
		return p.addPrefixes(rest.Prefixes(), m.expires)
	})
}

func (p *parser) ipsetSaveMembers(visit func(member) error) error {
	sets := map[string]*ipset{}
	for line := range p.lines() {
		if len(line) > maxLineBytes {
			return errLongLine
		}
		words := ipsetWords(line)
		if len(words) == 2 && words[0] == "flush" || line == "commit" {
			continue
		}
		if len(words) < 3 || words[0] != "create" && words[0] != "add" {
			return fmt.Errorf("%.60q is not a whole create or add line of \"ipset save\"", line)
		}
		if sets[words[1]] == nil {
			if sets[words[1]] = (&ipset{name: words[1]}); len(sets) > maxSets {
				return errManySets
			}
		}
		var err error
		if set := sets[words[1]]; words[0] == "create" {
			err = set.configure(words[2], words[3:])
		} else {
			err = p.visitMember(set, words[2:], visit)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *parser) ipsetListMembers(visit func(member) error) error {
	var set *ipset
	var kind string
	var awaited uint64
	inMembers := false
	for line := range p.lines() {
		var err error
		switch title, value, _ := strings.Cut(line, ": "); {
		case len(line) > maxLineBytes:
			return errLongLine
		case title == "name" && awaited > 0:
			return errCutShort
		case title == "name":
			set, inMembers = &ipset{name: value}, false
		case inMembers:
			awaited -= min(awaited, 1)
			err = p.visitMember(set, ipsetWords(line), visit)
		case title == "type":
			kind = value
		case title == "header":
			err = set.configure(kind, strings.Fields(value))
		case title == "number of entries":
			awaited, err = strconv.ParseUint(value, 10, 32)
		case line == "members:":
			inMembers = true
		}
		if err != nil {
			return err
		}
	}
	if awaited > 0 || !inMembers {
		return errCutShort
	}
	return nil
}

var ipsetComment = regexp.MustCompile(`\scomment\s+"[^"]*"|\s#.*`)

func ipsetWords(line string) []string {
	if strings.ContainsAny(line, `"#`) {
		line = ipsetComment.ReplaceAllString(line, "")
	}
	return strings.Fields(line)
}

func (s *ipset) configure(kind string, options []string) (err error) {
	if kind != "hash:ip" && kind != "hash:net" && kind != "bitmap:ip" {
		return fmt.Errorf("the set %.40q has the type %.40q: export only sets of addresses, by name", s.name, kind)
	}
	if slices.Contains(options, "bitmask") {
		return fmt.Errorf("the set %.40q has a bitmask, so its members are not prefixes", s.name)
	}
	if s.timeout, err = ipsetOption(options, "timeout", 0); err == nil {
		s.netmask, err = ipsetOption(options, "netmask", 0)
	}
	return err
}

func ipsetOption(options []string, name string, fallback uint64) (uint64, error) {
	i := slices.Index(options, name)
	if i < 0 {
		return fallback, nil
	}
	if i+1 < len(options) {
		if n, err := strconv.ParseUint(options[i+1], 10, 32); err == nil {
			return n, nil
		}
	}
	return 0, fmt.Errorf("%s is not followed by a number", name)
}

func (p *parser) visitMember(set *ipset, words []string, visit func(member) error) error {
	entry, options := words[0], words[1:]
	if set.netmask > 0 && !strings.ContainsAny(entry, "/-") {
		entry += "/" + strconv.FormatUint(set.netmask, 10)
	}
	prefixes, err := parseEntry(nil, entry)
	if err != nil {
		return err
	}
	seconds, err := ipsetOption(options, "timeout", set.timeout)
	if err != nil {
		return err
	}
	m := member{set: set, prefixes: prefixes, nomatch: slices.Contains(options, "nomatch")}
	if seconds > 0 {
		m.expires = p.after(seconds)
	}
	return visit(m)
}

package parse

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"go4.org/netipx"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
)

const (
	maxEntryBytes = 200
	// A prefix this short with host bits set is a longer one that lost a digit.
	shortestLoose4, shortestLoose6 = 8, 16
)

// parseEntry appends the prefixes of an address, a prefix or a range.
func parseEntry(prefixes []netip.Prefix, text string) (_ []netip.Prefix, err error) {
	if len(text) > maxEntryBytes {
		return nil, fmt.Errorf("%.40q... is too long to be an address", text)
	}
	var prefix netip.Prefix
	if first, last, isRange := strings.Cut(text, "-"); isRange {
		prefixes, err = parseRange(prefixes, strings.TrimSpace(first), strings.TrimSpace(last))
	} else if prefix, err = parsePrefix(strings.TrimSpace(text)); err == nil {
		prefixes = append(prefixes, prefix)
	}
	if err != nil {
		return nil, err
	}
	return prefixes, nil
}

var padding = regexp.MustCompile(`(^|\.)0+(\d)`)

// parseAddr reads padded octets, such as 192.000.002.010, as decimal.
func parseAddr(text string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(text)
	if err != nil && !strings.Contains(text, ":") {
		return netip.ParseAddr(padding.ReplaceAllString(text, "$1$2"))
	}
	return addr, err
}

func parsePrefix(text string) (netip.Prefix, error) {
	host, length, hasLength := strings.Cut(text, "/")
	addr, err := parseAddr(host)
	if err != nil {
		return cidr.Parse(text)
	}
	if !hasLength {
		return cidr.Single(cidr.Canonical(addr)), nil
	}
	if bits, ok := maskLength(length); ok && addr.Is4() {
		length = strconv.Itoa(bits)
	}
	prefix, err := cidr.Parse(addr.String() + "/" + length)
	if err != nil {
		return prefix, err
	}
	shortest := shortestLoose6
	if prefix.Addr().Is4() {
		shortest = shortestLoose4
	}
	if prefix.Bits() < shortest && prefix.Addr() != addr.Unmap() {
		return prefix, fmt.Errorf("%q looks cut short; if all of %v is meant, write that", text, prefix)
	}
	return prefix, nil
}

// maskLength reads a netmask such as 255.255.255.0.
func maskLength(text string) (bits int, ok bool) {
	if !strings.HasPrefix(text, "255.") {
		return 0, false
	}
	mask, _ := netip.ParseAddr(text)
	bits, size := net.IPMask(mask.AsSlice()).Size()
	return bits, size == 32
}

func parseRange(prefixes []netip.Prefix, first, last string) ([]netip.Prefix, error) {
	from, errFrom := parseAddr(first)
	to, errTo := parseAddr(last)
	from, to = cidr.Canonical(from), cidr.Canonical(to)
	switch text := first + "-" + last; {
	case errors.Join(errFrom, errTo) != nil:
		return nil, fmt.Errorf("%.60q is not an address, a prefix or a range, such as 192.0.2.10-192.0.2.20", text)
	case from.Is4() != to.Is4():
		return nil, fmt.Errorf("the range %q mixes IPv4 and IPv6", text)
	case to.Less(from):
		return nil, fmt.Errorf("the range %q ends before it starts", text)
	}
	return netipx.IPRangeFrom(from, to).AppendPrefixes(prefixes), nil
}

// Package share keeps several hosts' bans in step through a NATS key-value bucket.
//
// Each host writes only keys under its own name, and is the authority on them:
// whenever it connects, it makes them match its table. An unban names the ban
// that it lifts by that ban's own start, so no two hosts' clocks are compared.
package share

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
)

const (
	formatVersion  = 1
	maxRecordBytes = 4 << 10
	// A ban's start shifts by a hair each time that it is stored and loaded.
	sameInstant = 5 * time.Millisecond
)

var hostName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,63}$`)

// CheckHost reports whether name can stand in a key.
func CheckHost(name string) error {
	if !hostName.MatchString(name) {
		return fmt.Errorf("%.70q is not a host's name: use 1 to 63 letters, digits, - and _", name)
	}
	return nil
}

type kind string

const (
	banKind   kind = "ban"
	unbanKind kind = "unban"
	// A revocation is an unban that stays on the host that made it.
	revocationKind kind = "revoked"
)

// key is written HOST.KIND.ADDRESS/BITS, with the address in hex.
type key struct {
	host   string
	kind   kind
	prefix netip.Prefix
}

func (k key) String() string {
	return fmt.Sprintf("%s.%s.%x/%d", k.host, k.kind, k.prefix.Addr().AsSlice(), k.prefix.Bits())
}

func parseKey(text string) (k key, ok bool) {
	parts := strings.SplitN(text, ".", 3)
	if len(parts) != 3 || CheckHost(parts[0]) != nil {
		return k, false
	}
	digits, bits, _ := strings.Cut(parts[2], "/")
	raw, _ := hex.DecodeString(digits) // The comparison below catches every misspelling.
	addr, _ := netip.AddrFromSlice(raw)
	prefix, err := netip.ParsePrefix(addr.String() + "/" + bits)
	k = key{parts[0], kind(parts[1]), cidr.Masked(prefix)}
	return k, err == nil && k.String() == text && (k.kind == banKind || k.kind == unbanKind || k.kind == revocationKind)
}

// record is the value under a key, in the bucket and in the local store.
type record struct {
	Version int `json:"v"`
	// Expires is zero for a permanent ban. An unban is kept until then.
	Expires time.Time `json:"expires,omitzero"`

	Since  time.Time `json:"since,omitzero"`
	Reason string    `json:"reason,omitzero"`

	// Lifts gives, by host, the start of the ban that an unban lifts.
	Lifts map[string]time.Time `json:"lifts,omitzero"`

	// Accepted is when another host's ban got past our rate limit. It is never published.
	Accepted time.Time `json:"accepted,omitzero"`
}

func (r *record) encode() []byte {
	r.Version = formatVersion
	text, _ := json.Marshal(r) // Only a year past 9999 fails, and no time here is.
	return text
}

func decode(text []byte) (*record, error) {
	r := new(record)
	if err := json.Unmarshal(text, r); err != nil {
		return nil, errors.New("not a record")
	}
	if r.Version != formatVersion {
		return nil, fmt.Errorf("format %d, and this hv-edge reads %d", r.Version, formatVersion)
	}
	return r, nil
}

// decodeTheirs keeps only what a record of this kind may say.
func decodeTheirs(now time.Time, of kind, text []byte) (*record, error) {
	if len(text) > maxRecordBytes {
		return nil, fmt.Errorf("longer than %d bytes", maxRecordBytes)
	}
	r, err := decode(text)
	if err != nil {
		return nil, err
	}
	if of == banKind {
		return &record{Since: r.Since, Expires: r.Expires, Reason: bans.CleanReason(r.Reason)}, nil
	}
	return &record{Expires: r.endBy(now.Add(longestUnban).UTC()), Lifts: r.Lifts}, nil
}

// endBy returns the record's expiry, or limit if that comes first.
func (r *record) endBy(limit time.Time) time.Time {
	if r.ended(limit) {
		return r.Expires
	}
	return limit
}

func (r *record) ended(now time.Time) bool { return !r.Expires.IsZero() && !now.Before(r.Expires) }

func (r *record) lifts(host string, since time.Time) bool {
	lifted, ok := r.Lifts[host]
	return ok && since.Sub(lifted) <= sameInstant
}

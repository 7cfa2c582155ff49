// Package pass sets a browser a proof of work, and checks the pass that comes of it. It keeps nothing for a pass.
package pass

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"math/bits"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	// Cookie is the name of the one that holds a pass.
	Cookie = "hv_pass"
	// Life is how long a pass lasts.
	Life = time.Hour
	// The work comes in several parts, so that it takes about the same time each time.
	parts, partBits = 8, 3
	// LeastWork is in bits: it takes 2 to that power hashes.
	LeastWork = 16

	mostHosts = 256
	version   = 1
)

// Key signs passes.
type Key [32]byte

func (k *Key) id() (id [4]byte) { sum := sha256.Sum256(k[:]); return [4]byte(sum[:]) }

// puzzle is the part of a pass that we make.
type puzzle struct {
	Version, Work uint8
	KeyID         [4]byte
	Issued        uint32
	Addr          [16]byte
	// Signature is of the fields above. The work is done on it.
	Signature [16]byte
}

func (p puzzle) encode() []byte {
	text, _ := binary.Append(nil, binary.BigEndian, p) // Every field has a fixed size.
	return text
}

func (p puzzle) sign(key *Key) [16]byte {
	p.Signature = [16]byte{}
	mac := hmac.New(sha256.New, key[:])
	mac.Write(p.encode())
	return [16]byte(mac.Sum(nil))
}

// Office issues passes, and accepts those of the hosts that it shares bans with. It is safe for concurrent use.
type Office struct {
	mu     sync.RWMutex
	own    Key
	byHost map[string]Key
	byID   map[[4]byte]Key

	asked askedLately
}

// SetSecret derives the key from one that outlasts the process.
func (o *Office) SetSecret(secret []byte) {
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte("passes"))
	o.mu.Lock()
	defer o.mu.Unlock()
	o.own, o.byHost = Key(mac.Sum(nil)), map[string]Key{}
	o.byID = map[[4]byte]Key{o.own.id(): o.own}
}

// Key returns what other hosts need to accept our passes.
func (o *Office) Key() Key {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return o.own
}

// Accept takes another host's key, in place of the one that it had.
func (o *Office) Accept(host string, key Key) {
	o.mu.Lock()
	defer o.mu.Unlock()
	old, known := o.byHost[host]
	if known && old != o.own {
		delete(o.byID, old.id())
	}
	if known || len(o.byHost) < mostHosts {
		o.byHost[host], o.byID[key.id()] = key, key
	}
}

func (o *Office) issue(now time.Time, addr netip.Addr, work int) puzzle {
	key := o.Key()
	p := puzzle{Version: version, Work: uint8(work), KeyID: key.id(), Issued: uint32(now.Unix()), Addr: addr.As16()}
	p.Signature = p.sign(&key)
	return p
}

// Check returns the address that a pass was issued to, or the zero address unless the Cookie header has a valid one.
func (o *Office) Check(now time.Time, cookies string) netip.Addr {
	_, text, found := strings.Cut(cookies, Cookie+"=")
	text, _, _ = strings.Cut(text, ";")
	if !found || len(text) > 200 {
		return netip.Addr{}
	}
	fields := strings.Split(text, ".")
	raw, _ := base64.RawURLEncoding.DecodeString(fields[0]) // Part of one is too short.
	var p puzzle
	if binary.Read(bytes.NewReader(raw), binary.BigEndian, &p) != nil || p.Version != version || len(fields) != 1+parts {
		return netip.Addr{}
	}
	o.mu.RLock()
	key, known := o.byID[p.KeyID]
	o.mu.RUnlock()
	// Another host's clock may be ahead.
	if signature := p.sign(&key); !known || !hmac.Equal(signature[:], p.Signature[:]) || now.Sub(time.Unix(int64(p.Issued), 0)).Abs() > Life {
		return netip.Addr{}
	}
	last := -1
	for _, field := range fields[1:] {
		number, err := strconv.ParseUint(field, 10, 31)
		if err != nil || int(number) <= last || !p.solvedBy(uint32(number)) {
			return netip.Addr{}
		}
		last = int(number)
	}
	return netip.AddrFrom16(p.Addr).Unmap()
}

func (p puzzle) solvedBy(number uint32) bool {
	sum := sha256.Sum256(binary.BigEndian.AppendUint32(p.Signature[:], number))
	return bits.LeadingZeros32(binary.BigEndian.Uint32(sum[:])) >= int(p.Work)-partBits
}

// Strip takes the pass out of Cookie headers, since caches pass over a request that has a cookie.
func Strip(headers []string) (rest []string) {
	for _, header := range headers {
		others := slices.DeleteFunc(strings.Split(header, ";"), func(c string) bool { return strings.HasPrefix(strings.TrimSpace(c), Cookie+"=") })
		if len(others) > 0 {
			rest = append(rest, strings.TrimSpace(strings.Join(others, ";")))
		}
	}
	return rest
}

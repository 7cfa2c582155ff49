package pass

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"hash/maphash"
	"net/netip"
	"sync"
	"time"
)

// A client that comes back without a pass within this time has no way to get one. It is longer than the script tries.
const askAgainAfter = 30 * time.Second

var (
	//go:embed page.html
	page string
	//go:embed page.js
	script string

	scriptHash = sha256.Sum256([]byte(script))
	// Policy is the page's Content-Security-Policy.
	Policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'sha256-" + base64.StdEncoding.EncodeToString(scriptHash[:]) + "'"
)

// Page returns one that asks for that many bits of work. It returns nil for a client that was asked a
// moment ago, so that the page never loops.
func (o *Office) Page(now time.Time, addr netip.Addr, userAgent string, work int) []byte {
	if !o.asked.begin(now, client{addr, userAgent}) {
		return nil
	}
	p := o.issue(now, addr, work)
	return fmt.Appendf(nil, page, base64.RawURLEncoding.EncodeToString(p.encode()), p.Signature, work-partBits, parts, Cookie, int(Life.Seconds()), script)
}

// Returned notes that a client has come back with its pass, so that the next one at its address is asked too.
func (o *Office) Returned(addr netip.Addr, userAgent string) { o.asked.end(client{addr, userAgent}) }

type client struct {
	addr      netip.Addr
	userAgent string
}

// askedLately may forget a client, which is then asked once more.
type askedLately struct {
	mu     sync.Mutex
	seed   maphash.Seed
	places *[1 << 16]asking
}

type asking struct{ client, second uint32 }

func (a *askedLately) place(c client) (*asking, uint32) {
	if a.places == nil {
		a.seed, a.places = maphash.MakeSeed(), new([1 << 16]asking)
	}
	hash := maphash.Comparable(a.seed, c)
	return &a.places[uint16(hash)], uint32(hash >> 32)
}

func (a *askedLately) begin(now time.Time, c client) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	place, id := a.place(c)
	if second := uint32(now.Unix()); place.client != id || second-place.second > uint32(askAgainAfter.Seconds()) {
		*place = asking{id, second}
		return true
	}
	return false
}

func (a *askedLately) end(c client) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if place, id := a.place(c); place.client == id {
		*place = asking{}
	}
}

package admin

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
)

// Whatever prefixes and term a command sends, they are refused or come out as the ban table needs them.
func FuzzTerms(f *testing.F) {
	f.Add(`{"prefixes":["192.0.2.7/24","192.0.2.0/24","::ffff:192.0.2.1/128"],"for_ns":1}`)
	f.Add(`{"prefixes":["::ffff:0.0.0.0/95",""]}`)
	f.Fuzz(func(t *testing.T, body string) {
		var req control.BanRequest
		if json.Unmarshal([]byte(body), &req) != nil {
			return
		}
		now := time.Now()
		prefixes, expires, err := readTerms(now, req.Prefixes, req.For)
		if err != nil {
			return
		}
		if expires.IsZero() != (req.For == 0) || req.For != 0 && !expires.After(now) {
			t.Errorf("%v ends at %v", req.For, expires)
		}
		for i, p := range prefixes {
			if !p.IsValid() || p != p.Masked() || p.Addr().Is4In6() || slices.Index(prefixes, p) != i {
				t.Errorf("got %v", prefixes)
			}
		}
	})
}

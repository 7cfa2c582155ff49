package units

import (
	"strings"
	"testing"
	"time"
)

func FuzzDuration(f *testing.F) {
	for _, seed := range []string{"1d12h", "1.5h 30m", "0.0004s", "5214w2d", "Forever", "1h1.25ms"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if term, err := ParseTerm(text); err == nil && term == 0 && !strings.EqualFold(text, "forever") {
			t.Error("it would be permanent")
		}
		d, err := ParseDuration(text)
		if err != nil {
			return
		}
		if again, err := ParseDuration(Exact(d)); d < 0 || d > longest || again != d || err != nil {
			t.Errorf("%v is written %s, which reads as %v, %v", d, Exact(d), again, err)
		}
		if standard, err := time.ParseDuration(text); err == nil && (standard-d).Abs() > time.Millisecond {
			t.Errorf("%v, where package time reads %v", d, standard)
		}
	})
}

func FuzzEndpoint(f *testing.F) {
	for _, seed := range []string{":443", "localhost:0", "[::ffff:192.0.2.1]:1", "[fe80::1%eth0]:443"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		endpoint, err := ParseEndpoint(text)
		if again, _ := ParseEndpoint(endpoint.String()); err == nil && (again != endpoint || endpoint.Addr().Is4In6()) {
			t.Errorf("%v reads back as %v", endpoint, again)
		}
		if peer, err := ParsePeer(text); err == nil && (peer != endpoint || peer.Port() == 0 || peer.Addr().WithZone("").IsUnspecified()) {
			t.Errorf("%v cannot be dialled", peer)
		}
	})
}

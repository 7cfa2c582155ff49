package cidr

import (
	"net/netip"
	"strings"
	"testing"
)

func FuzzParsePrefix(f *testing.F) {
	for _, seed := range []string{"192.0.2.7/24", "::ffff:192.0.2.7", "::ffff:192.0.2.7/96", "fe80::1%eth0", "::/0"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		prefix, err := Parse(text)
		if err != nil {
			return
		}
		host, _, hasLength := strings.Cut(text, "/")
		if prefix != prefix.Masked() || prefix.Addr().Is4In6() || !prefix.Contains(Canonical(netip.MustParseAddr(host))) || !hasLength && !prefix.IsSingleIP() {
			t.Errorf("got %v", prefix)
		}
		if again, err := Parse(Text(prefix)); again != prefix {
			t.Errorf("%v reads back as %v, %v", prefix, again, err)
		}
	})
}

package wire

import (
	"net/netip"
	"testing"
)

func TestAdmits(t *testing.T) {
	for address, want := range map[string]struct{ main, dev bool }{
		"1.2.3.4:443":           {true, true},
		"[2a00::1]:443":         {true, true},
		"127.0.0.1:443":         {false, true},
		"[::ffff:10.0.0.1]:443": {false, true},
		"100.64.0.1:443":        {false, true},
		"[64:ff9b::a00:1]:443":  {false, true},
		"[2002:a00:1::]:443":    {false, true},
		"1.2.3.4:0":             {},
		"0.0.0.0:443":           {},
		"224.0.0.1:443":         {},
		"[fe80::1%eth0]:443":    {},
	} {
		parsed := netip.MustParseAddrPort(address)
		if Main.Admits(parsed) != want.main || Dev.Admits(parsed) != want.dev {
			t.Errorf("%s: main %v, dev %v; want %+v", address, Main.Admits(parsed), Dev.Admits(parsed), want)
		}
	}
}

package listfile

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestLookAlikesAreNotMisreadInSilence(t *testing.T) {
	for _, c := range []struct{ text, prefixes, warning string }{
		{"192.0.2.1 ; also: 203.0.113.0-203.0.113.9\n", "[192.0.2.1/32]", ""},
		{"192.0.2.0,192.0.2.9\n192.0.2.20,192.0.2.29\n", "[192.0.2.0/32 192.0.2.9/32 192.0.2.20/32 192.0.2.29/32]", "two addresses"},
		{"Network,Netmask\n192.0.2.0,255.255.255.0\n", "[192.0.2.0/32]", `"netmask" is not read`},
	} {
		p := must(Parse([]byte(c.text), time.Now(), 100))
		warnings := strings.Join(p.Warnings, "; ")
		if got := fmt.Sprint(merged(p)); got != c.prefixes || !strings.Contains(warnings, c.warning) || c.warning == "" && warnings != "" {
			t.Errorf("%q reads as %s, with the warnings %q", c.text, got, warnings)
		}
	}
}

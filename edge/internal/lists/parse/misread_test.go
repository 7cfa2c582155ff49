package parse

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
		{"192.0.2.1 ;192.0.2.7\n", "[192.0.2.1/32]", "read as a comment"},
		{"192.0.2.1; 192.0.2.7\n", "[192.0.2.1/32]", "read as a comment"},
		{"ip,cidr\n192.0.2.0,24\n", "[192.0.2.0/32]", `"cidr" is not read`},
		{"cidr,note\n192.0.2.0/24,x\n", "[192.0.2.0/24]", ""},
		{"Network,Netmask\n192.0.2.0,255.255.255.0\n", "[192.0.2.0/32]", `"netmask" is not read`},
	} {
		p := must(List([]byte(c.text), time.Now(), 100))
		warnings := strings.Join(p.Warnings, "; ")
		if got := fmt.Sprint(merged(p)); got != c.prefixes || !strings.Contains(warnings, c.warning) || c.warning == "" && warnings != "" {
			t.Errorf("%q reads as %s, with the warnings %q", c.text, got, warnings)
		}
	}
}

func TestAnNftFileIsReadWholeOrRefused(t *testing.T) {
	const table = "table inet t {\nset ports { type inet_service; }\nset s {\ntype ipv4_addr; flags interval\n%s }\n}\n%s"
	for _, c := range []struct{ inside, after, want string }{
		{"elements={ 192.0.2.1 }", "", "[192.0.2.1/32]"},
		{"", "flush set inet t s\nadd element inet t s {\n192.0.2.1 timeout 0d5s,\n192.0.2.4/30\n}\nadd element inet t ports { 22 }", "[192.0.2.1/32 192.0.2.4/30]"},
		{"} chain s { type filter hook input priority 0; delete @s { ip saddr }", "add element inet t s { 192.0.2.1 }", "[192.0.2.1/32]"},
		{"elements = $foes", "", "line 5: only nft"},
		{"", "add element inet t other { 192.0.2.1 }", "line 7: only nft"},
		{"elements = { 192.0.2.1 }", "delete element inet t s { 192.0.2.1 }", "line 7: only nft"},
		{"", "add element inet t s { 192.0.2.1,", "line 7: the list is cut short"},
	} {
		p, err := List(fmt.Appendf(nil, table, c.inside, c.after), now, 100)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(merged(p))
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("%q, %q: %s, want %s", c.inside, c.after, got, c.want)
		}
	}
}

func TestBlockingMuchOfTheInternetIsSaid(t *testing.T) {
	for text, want := range map[string]bool{"0.0.0.0/0": true, "20.0.2.1-90.0.2.9": true, "2000::/3": true, "11.0.0.0/8 224.0.0.0/3 8000::/1": false} {
		warnings := fmt.Sprint(Reserved(now, must(List([]byte(text), now, 100)).Set))
		if strings.Contains(warnings, "much of the internet") != want {
			t.Errorf("%s: %s", text, warnings)
		}
	}
}

package parse

import (
	"archive/zip"
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
)

// meaning gives a list's entries and warnings, or its error.
func meaning(text string) string {
	p, err := List([]byte(text), now, 100)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(merged(p)) + strings.Join(p.Warnings, "; ")
}

func TestPublishedRangesAreRead(t *testing.T) {
	const four, both = "[192.0.2.0/27]", "[192.0.2.0/27 2001:db8::/48]"
	for _, c := range [][2]string{
		{`{"creationTime":"2030-01-01T00:00:00","prefixes":[{"ipv4Prefix":"192.0.2.0/27"},{"ipv6Prefix":"2001:db8::/48"}]}`, both},
		{`{"prefixes":[{"ip_prefix":"192.0.2.0/27","network_border_group":"x"}],"ipv6_prefixes":[{"ipv6_prefix":"2001:db8::/48"}]}`, both},
		{`{"values":[{"name":"a","properties":{"addressPrefixes":["192.0.2.0/27","2001:db8::/48"],"networkFeatures":["API"]}}]}`, both},
		{`{"result":{"ipv4_cidrs":["192.0.2.0/27"],"ipv6_cidrs":["2001:db8::/48"]},"success":true,"errors":[]}`, both},
		{`{"addresses":["192.0.2.0/27"],"ipv6_addresses":["2001:db8::/48"]}`, both},
		{`{"regions":[{"region":"a","cidrs":[{"cidr":"192.0.2.0/27","tags":["x"]}]}]}`, four},
		{`{"items":[{"network":"192.0.2.0","mask":"255.255.255.224","cidr":"192.0.2.0/27"}]}`, four},
		{`[{"id":1,"urls":["a.example"]},{"id":2,"ips":["192.0.2.0/27"]}]`, four},
		{`{"WEBHOOKS":["192.0.2.0/27"],"domains":["dead.beef"],"versions":["1.2.3"]}`, four},
		{`[{"ipv4":"192.0.2.0/27","ipv6":"2001:db8::/48"},{"ipv4":"192.0.2.1","ipv6":null}]`, both},
		{`[{"ip":"203.0.113.5"}]`, "[203.0.113.5/32]"},
		{`[{"ip_address":"203.0.113.5","resolvers":["192.0.2.53"],"network":"203.0.113.0/24"}]`, "[203.0.113.5/32]"},
		{`{"ip":"::2","resolvers":["::9"]}` + "\n" + `{"ip":"::4"}`, "[::2/128 ::4/128]"},
		{`[{"prefix":"::2","expires":"2029-01-01T00:00:00Z"},{"prefix":"::4","expires":null}]`, "[::4/128]"},
		{`["192.0.2.0\/27"]`, four},
		{`{"prefixes":[]}`, "[]"},
		{`{"allow":["::2"],"deny":["::4"]}`, `[::2/128 ::4/128]it joins 2 sets into one list: "allow, deny"`},
		{`[{"ip":"192.0.2.0","prefix":27}]`, `[192.0.2.0/32]the key "prefix" is not read; to use it, join it to the address with a slash`},
	} {
		if got := meaning(c[0]); got != c[1] {
			t.Errorf("%s: %s, want %s", c[0], got, c[1])
		}
	}
}

func TestDoubtfulJSONIsRefused(t *testing.T) {
	for _, c := range [][2]string{
		{`{"error":"too many requests","ip":"203.0.113.5"}`, "line 1: this JSON is not from"},
		{`{"success":false,"addresses":[]}`, "line 1: this JSON is not from"},
		{"[{\"ip\":\"::2\"},\n{\"ipp\":\"::3\"}]", "line 2: "},
		{"{\"hooks\":[\n\"::2x\",\n\"::3\"]}", "line 2: "},
		{"{\"prefixes\":[\n{\"ipv4Prefix\":\"192.0.2.0/27\"},\n{\"ipv4Prefix\":\"192.0.2\"}]}", `line 3: "192.0.2"`},
		{`{"prefixes":[{"ipv4Prefix":"192.0.2.0/27"}`, "line 1: the list is cut short"},
		{`[{"ip":"::2","new":tr`, "line 1: the list is cut short"},
		{`{"nftables":[{"set":{"type":"ipv6_addr","elem":[{"elem":{"val":"::2","expires":"soon"}}]}}]}`, `line 1: expires is "soon"`},
		{`[{"scope":"Ip","value":"::2","type":"ban","duration":"2h","simulated":"yes"}]`, `line 1: simulated is "yes"`},
		{`["::2"] oops ["::3"]`, "line 1: malformed JSON"},
		{`{"ips":[3221225985]}`, `line 1: "3221225985" is not an address`},
	} {
		if got := meaning(c[0]); !strings.HasPrefix(got, c[1]) {
			t.Errorf("%s: %s, want %s", c[0], got, c[1])
		}
	}
}

func gzipped(text string) string {
	var packed bytes.Buffer
	w := must(gzip.NewWriterLevel(&packed, gzip.BestSpeed))
	must(w.Write([]byte(text)))
	must(0, w.Close())
	return packed.String()
}

func zipped(text string, names ...string) string {
	var packed bytes.Buffer
	w := zip.NewWriter(&packed)
	for _, name := range names {
		must(must(w.Create(name)).Write([]byte(text)))
	}
	must(0, w.Close())
	return packed.String()
}

func TestPackedListsAreRead(t *testing.T) {
	whole := gzipped("::2\n")
	for _, c := range [][2]string{
		{whole + gzipped("::4\n"), "[::2/128 ::4/128]"},
		{zipped("::2", "list.txt", "__MACOSX/._list.txt"), "[::2/128]"},
		{string(must(base64.StdEncoding.DecodeString("QlpoOTFBWSZTWfSXeU8AAAHIAAAQEBAgACGYGYHMLuSKcKEh6S7yng=="))), "[::2/128]"},
		{whole[:len(whole)-1], "line 1: cannot unpack it: unexpected EOF"},
		{zipped("::2", "a", "b"), "line 1: cannot unpack it: the archive holds 2 files, and a list is one"},
		{strings.Repeat(gzipped(strings.Repeat("\n", 1<<20)), 129), "line 1: larger than 128 MiB once unpacked"},
	} {
		if got := meaning(c[0]); got != c[1] {
			t.Errorf("%.40q: %s, want %s", c[0], got, c[1])
		}
	}
}

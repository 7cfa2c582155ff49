package parse

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go4.org/netipx"
	"golang.org/x/text/encoding/unicode"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type sample struct {
	Format   string
	Valid    bool
	Prefixes []netip.Prefix
	BadLines []int `json:"bad_lines"`
	text     string
}

func samples() (all map[string]*sample) {
	if err := json.Unmarshal(must(os.ReadFile("testdata/expected.json")), &all); err != nil {
		panic(err)
	}
	for name, s := range all {
		s.text = string(must(os.ReadFile(filepath.Join("testdata", name))))
	}
	return all
}

func merged(p Parsed) []netip.Prefix {
	var b netipx.IPSetBuilder
	for prefix := range p.Set.All() {
		b.AddPrefix(prefix)
	}
	return must(b.IPSet()).Prefixes()
}

func TestEverySampleMeansTheSameHoweverItIsSaved(t *testing.T) {
	for name, s := range samples() {
		clean := strings.TrimPrefix(strings.ReplaceAll(s.text, "\r\n", "\n"), "\ufeff")
		for how, text := range map[string]string{
			"as it is":        s.text,
			"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
			"byte-order mark": "\ufeff" + clean,
			"UTF-16":          must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)),
			"upper case":      strings.ToUpper(clean),
			"no last newline": strings.TrimSuffix(clean, "\n"),
			"blank lines":     "\n" + strings.ReplaceAll(clean, "\n", "\n \n"),
		} {
			got, err := List([]byte(text), now, 100)
			switch named := func(line int) bool { return strings.HasPrefix(err.Error(), fmt.Sprintf("line %d: ", line)) }; {
			case s.Valid != (err == nil):
				t.Errorf("%s, %s: error %v", name, how, err)
			case s.Valid && (got.Format != s.Format || !slices.Equal(merged(got), s.Prefixes)):
				t.Errorf("%s, %s: %s %v, want %s %v", name, how, got.Format, merged(got), s.Format, s.Prefixes)
			case !s.Valid && how != "blank lines" && !slices.ContainsFunc(s.BadLines, named):
				t.Errorf("%s, %s: %v, want one of the lines %v", name, how, err, s.BadLines)
			}
		}
	}
}

func TestOtherFormsAndTheirExpiries(t *testing.T) {
	for text, want := range map[string]string{
		"": "",
		"Start;End;Netblock\n\"192.0.2.0\";\"192.0.2.255\";24;4.120": "192.0.2.0/24",
		"add\u00a0a ::2":                        "::2/128",
		"null":                                  "",
		"192.0.2.0/255.255.255.0":               "192.0.2.0/24",
		"192.000.002.010":                       "192.0.2.10/32",
		"192.0.2.1;192.0.2.2 ; 192.0.2.3":       "192.0.2.1/32 192.0.2.2/32",
		"0.0.0.0/8\n224.0.0.0/3":                "0.0.0.0/8 224.0.0.0/3",
		`["192.0.2.1"]`:                         "192.0.2.1/32",
		`{"data":[{"ipAddress":"192.0.2.1"}]}`:  "192.0.2.1/32",
		"Abusers\nNote;IP address\nx;192.0.2.1": "192.0.2.1/32",
		"prefix,expires\n::2,2030-01-01T01:00:00Z\n::3,2029-01-01T01:00:00Z":                                                                                                           "::2/128=1h0m0s",
		"create a hash:ip netmask 24 timeout 60\nadd a 192.0.2.0\nadd a 198.51.100.0 timeout 0":                                                                                        "192.0.2.0/24=1m0s 198.51.100.0/24",
		"add a 192.0.2.0/24\nadd a 192.0.2.0/25 nomatch\nadd b 192.0.2.0/26 comment \"a nomatch\"":                                                                                     "192.0.2.0/26 192.0.2.128/25",
		"Name: a\nType: hash:ip\nHeader: family inet\nNumber of entries: 1\nMembers:\n192.0.2.1 timeout 9":                                                                             "192.0.2.1/32=9s",
		"Status for the jail: sshd\n`- Actions\n   `- Banned IP list:\t192.0.2.1 ::2":                                                                                                  "192.0.2.1/32 ::2/128",
		`[{"scope":"Ip","value":"::2","type":"ban","duration":"2h"}]`:                                                                                                                  "::2/128=2h0m0s",
		`{"nftables":[{"set":{"type":"ipv6_addr","elem":[{"elem":{"val":"::2","timeout":9,"expires":5}}]}}]}`:                                                                          "::2/128=5s",
		"table ip t {\nset p {\ntype inet_service\nelements = { 22 }\n}\nset s {\ntype ipv4_addr\nelements = { 192.0.2.1 timeout 2d expires 1d2h,\n192.0.2.2 comment \"a, }\" }\n}\n}": "192.0.2.1/32=26h0m0s 192.0.2.2/32",
	} {
		parsed, err := List([]byte(text), now, 100)
		if err != nil {
			t.Errorf("%q: %v", text, err)
			continue
		}
		var got []string
		for prefix, expires := range parsed.Set.All() {
			if got = append(got, prefix.String()); !expires.IsZero() {
				got[len(got)-1] += "=" + expires.Sub(now).String()
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q: %v, want %s", text, got, want)
		}
	}
}

func TestRefusalsNameTheLineAndTheCause(t *testing.T) {
	all := samples()
	upTo := func(name, marker string) string {
		text, _, _ := strings.Cut(all[name].text, marker)
		return text
	}
	for text, want := range map[string]string{
		upTo("firehol.netset", "203.0.113.4"):    "line 17: the list is cut short",
		upTo("spamhaus-drop-v4.json", `{"type"`): "line 3: the list is cut short",
		upTo("cscli-decisions.json", `"events"`): "line 16: the list is cut short",
		upTo("fail2ban-banned.txt", ", {'web'"):  "line 1: the list is cut short",
		upTo("abuseipdb-blacklist.csv", "1,,92"): "line 3: the list is cut short",
		upTo("dshield-block.txt", "5\t24\t977"):  "line 9: ",
		"192.0.2.1\n198.51.100.0/2":              `line 2: "198.51.100.0/2" looks cut short`,
		"192.0.2.0 255.255.255.0":                "line 1: 255.255.255.0 looks like a netmask",
		"192.0.2.1 spammer":                      "put # before a comment",
		`{"error":"rate limit"}`:                 "line 1: this JSON is not from",
		`[{"error":"rate limit"}]`:               "line 1: this JSON is not from",
		"[\n\"::2\",\n\"nonsense\"\n]":           `line 3: "nonsense" is not an address`,
		"{\"cidr\":\"::2\"}\n\n{\"cidr\":\n?}":   "line 4: malformed JSON",
		"create a hash:ip bitmask 255.0.255.0":   "has a bitmask",
		"create a hash:ip,port":                  "only sets of addresses",
		"\x1f\x8b\x08\x00":                       "unpack",
		strings.Repeat("192.0.2.1\n", 101):       "line 101: more than 100 entries",
		strings.Repeat("[", 100_000):             "line 1: malformed JSON",
		strings.Repeat("1", 100_000):             "too long",
	} {
		if _, err := List([]byte(text), now, 100); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: %v, want %q", text, err, want)
		}
	}
}

func TestWhatIsLeftOutOrJoinedIsSaid(t *testing.T) {
	for text, want := range map[string]string{
		"add foes ::2\nadd friends ::3":                                `2 sets into one list: "foes, friends"`,
		`[{"scope":"Ip","value":"::2","type":"bann","duration":"2h"}]`: `"bann" are left out`,
		`[{"scope":"Ip.","value":"::2","type":"ban","duration":"2h"}]`: `scope "ip." are left out`,
	} {
		if got := must(List([]byte(text), now, 9)).Warnings; len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("%q: %q, want %q", text, got, want)
		}
	}
}

func TestReservedRangesAreNamed(t *testing.T) {
	for text, want := range map[string]string{"192.0.2.0/24": "", "10.1.2.3": "10.0.0.0/8", "96.0.0.0/3": "127.0.0.0/8", "fd00::/8": "fc00::/7"} {
		got := strings.Join(Reserved(now, must(List([]byte(text), now, 1)).Set), "")
		if !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s: %q, want %q", text, got, want)
		}
	}
}

// FuzzParse checks that any input is refused with a line, or gives entries that read back the same.
func FuzzParse(f *testing.F) {
	for _, s := range samples() {
		f.Add([]byte(s.text))
	}
	f.Add([]byte("table ip t {\nset s {\ntype ipv4_addr\nelements = { 192.0.2.1 expires 1d2h }\n}\n}"))
	f.Add([]byte("Name: a\nType: hash:ip\nHeader: timeout 5\nNumber of entries: 1\nMembers:\n192.0.2.1"))
	f.Add([]byte(`{"a":[{"ipv4Prefix":"192.0.2.0/27","expires":null}],"b":{"ips":["::2"]}}`))
	f.Add([]byte(gzipped("::2")))
	f.Add([]byte(zipped("::2", "a")))
	f.Fuzz(func(t *testing.T, data []byte) {
		parsed, err := List(data, now, 1000)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "line ") {
				t.Fatalf("no line in %q", err)
			}
			return
		}
		var plain []byte
		for prefix := range parsed.Set.All() {
			plain = fmt.Appendln(plain, prefix)
		}
		again, err := List(plain, now, 1000)
		if err != nil || parsed.Format == "" {
			t.Fatalf("format %q, error %v", parsed.Format, err)
		}
		if lost, some := parsed.Set.Without(again.Set, 1); lost > 0 {
			t.Fatalf("%v did not read back", some)
		}
	})
}

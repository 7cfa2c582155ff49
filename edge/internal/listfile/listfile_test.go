package listfile

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestAFileAsPeopleSaveItReadsLikeACleanOne(t *testing.T) {
	const clean = "192.0.2.1\n198.51.100.0/24\n2001:db8::/32\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{
		clean, utf16, "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"# title\n\n  ::ffff:192.0.2.1\t\n198.51.100.9/24 ; host bits\n2001:0DB8::/32# caf\xe9",
	} {
		if got, err := Parse(strings.NewReader(text), 3); err != nil || fmt.Sprint(got) != "[192.0.2.1/32 198.51.100.0/24 2001:db8::/32]" {
			t.Errorf("%q: %v, %v", text, got, err)
		}
	}
}

func TestErrorsNameTheLine(t *testing.T) {
	for text, want := range map[string]string{
		"192.0.2.1\n\n192.0.2.256":             `line 3: "192.0.2.256" is not an address`,
		"192.0.2.0/33":                         "must be 0 to 32",
		"::1\n::2\n::3":                        "line 3: more than 2 entries",
		"::1\n" + strings.Repeat("x", 100_000): "line 2: longer than",
	} {
		if _, err := Parse(strings.NewReader(text), 2); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q: %v, want %q", text, err, want)
		}
	}
}

func TestTheLastGoodCopyStays(t *testing.T) {
	path := filepath.Join(t.TempDir(), "list")
	write := func(text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("::1")
	f, err := Open(path, 10)
	if err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		change          func()
		want            string
		replaced, fails bool
	}{
		{func() {}, "[::1/128]", false, false},
		{func() { write("broken") }, "[::1/128]", false, true},
		{func() { os.Remove(path) }, "[::1/128]", false, true},
		{func() { write("::22") }, "[::22/128]", true, false},
	} {
		step.change()
		if f.Poll() {
			t.Error("read a file that may still be being written")
		}
		if replaced := f.Poll(); replaced != step.replaced || (f.Err != nil) != step.fails || fmt.Sprint(f.Prefixes) != step.want {
			t.Errorf("want %s: replaced %v, %v, %v", step.want, replaced, f.Prefixes, f.Err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("192.0.2.1/24 # x\r\n::ffff:1.2.3.4/100\nfe80::1%eth0")
	f.Fuzz(func(t *testing.T, text string) {
		prefixes, _ := Parse(strings.NewReader(text), 10)
		for _, p := range prefixes {
			if !p.IsValid() || p != p.Masked() || p.Addr().Is4In6() {
				t.Errorf("not canonical: %v", p)
			}
		}
	})
}

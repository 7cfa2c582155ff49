package lists

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func stored(t testing.TB, version int) []byte {
	data, err := os.ReadFile(fmt.Sprintf("testdata/v%d.list", version))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestEveryFormatOpens(t *testing.T) {
	want := map[string]int64{"192.0.2.7/32": 1800269972, "198.51.100.0/24": time.Time{}.Unix(), "2001:db8:bad::/48": time.Time{}.Unix()}
	for version := 1; version <= formatVersion; version++ {
		dir := t.TempDir()
		check(t, os.WriteFile(filepath.Join(dir, "scanners.list"), stored(t, version), 0o600))
		l, got := open(t, dir).get("scanners"), map[string]int64{}
		for prefix, expires := range l.Set.All() {
			got[prefix.String()] = expires.Unix()
		}
		if !maps.Equal(got, want) || l.Kind != Block || l.Format != "ipset-save" || l.Updated.Year() != 2026 || len(l.Warnings) != 1 {
			t.Errorf("format %d: %+v with %v", version, l, got)
		}
	}
}

// The checksum is made to fit, so that what lies behind it is reached.
func FuzzStoredList(f *testing.F) {
	data := stored(f, formatVersion)
	f.Add(data[:len(data)-crc32.Size])
	f.Fuzz(func(t *testing.T, body []byte) {
		l, err := decode(binary.BigEndian.AppendUint32(bytes.Clone(body), crc32.ChecksumIEEE(body)))
		if err != nil {
			return
		}
		data, err := encode(l)
		if err != nil {
			return // JSON reads some dates that it will not write.
		}
		again, err := decode(data)
		check(t, err)
		if again.Spec != l.Spec || !maps.Equal(maps.Collect(again.Set.All()), maps.Collect(l.Set.All())) {
			t.Errorf("%+v became %+v", l, again)
		}
	})
}

func FuzzRedact(f *testing.F) {
	f.Add("lists.example:8080/drop.txt")
	f.Fuzz(func(t *testing.T, middle string) {
		text := "https://me:s3cret@" + middle + "?key=s3cret"
		if CheckURL(text) == nil && !strings.Contains(middle, "3") && strings.Contains(Redact(text), "s3cret") {
			t.Errorf("%q shows as %q", text, Redact(text))
		}
	})
}

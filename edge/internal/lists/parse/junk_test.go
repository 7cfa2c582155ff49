package parse

import (
	"runtime"
	"strings"
	"testing"
)

// junk is a start, a piece that is repeated, and an end.
var junk = map[string][3]string{
	"empty strings":   {`[`, `"",`, `""]`},
	"empty objects":   {`[`, `{},`, `{}]`},
	"numbers":         {`{"data":[`, `0,`, `0]}`},
	"words":           {`{"a":[`, `"b",`, `0]}`},
	"nesting":         {``, `[`, ``},
	"decisions":       {`[{"decisions":[`, `{},`, `{}]}]`},
	"nft elements":    {`{"nftables":[{"set":{"type":"ipv4_addr","elem":[`, `0,`, `0]}}]}`},
	"nft range":       {`{"nftables":[{"set":{"type":"ipv4_addr","elem":[{"range":[`, `0,`, `0]}]}}]}`},
	"one word":        {``, `x`, ``},
	"one number":      {``, `1`, ``},
	"dashes":          {`::2 `, `- `, ``},
	"not UTF-8":       {`x`, "\xff", ``},
	"cells":           {"ip,note\n::2", `,`, ``},
	"cells and lines": {"ip,note\n::2", ",\"\n\"", ``},
	"ipset options":   {"add a ::2", ` x`, ``},
	"ipset header":    {"name: a\nheader:", ` x`, "\nmembers:"},
	"nft words":       {"table ip t {\n", `x `, ``},
	"nft quotes":      {"table ip t {\n", `"" `, ``},
	"label":           {"a label:192.0.2.0-192.0.2.9\n", `x`, ``},
	"brackets":        {`['::2'`, `[`, ``},
}

func junkOf(parts [3]string, size int) []byte {
	return []byte(parts[0] + strings.Repeat(parts[1], size/len(parts[1])) + parts[2])
}

func TestJunkIsRefusedInBoundedMemory(t *testing.T) {
	const size = 4 << 20
	for name, parts := range junk {
		data := junkOf(parts, size)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := List(data, now, 100)
		runtime.ReadMemStats(&after)
		// Two copies of the text, and one row of the greatest length.
		if allocated := after.TotalAlloc - before.TotalAlloc; err == nil || len(err.Error()) > 300 || allocated > 2*size+200*maxLineBytes {
			t.Errorf("%s: %d MiB allocated, and the error %.400v", name, allocated>>20, err)
		}
	}
}

func BenchmarkJunk(b *testing.B) {
	for name, parts := range junk {
		b.Run(name, func(b *testing.B) {
			data := junkOf(parts, 40<<20)
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				_, _ = List(data, now, 100)
			}
		})
	}
}

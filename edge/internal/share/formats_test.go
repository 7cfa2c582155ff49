package share

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"
)

// Of another host's three bans, one was lifted everywhere and one only here.
func TestEveryFormatOpens(t *testing.T) {
	for version := 1; version <= formatVersion; version++ {
		text, err := os.ReadFile(fmt.Sprintf("testdata/v%d.json", version))
		var stored map[string]string
		if err := errors.Join(err, json.Unmarshal(text, &stored)); err != nil {
			t.Fatal(err)
		}
		h := newHost(t, "b")
		for key, value := range stored {
			h.disk[key] = []byte(value)
		}
		h.restart(start.Add(time.Minute))
		held := h.table.All()
		if len(held) != 1 || held[0].Prefix != abuser || held[0].Reason != "from a" || !held[0].Since.Equal(start) || !held[0].Expires.Equal(start.Add(time.Hour)) {
			t.Errorf("format %d: %+v", version, held)
		}
		if told := h.ownPrefixes(start); len(h.PrefixesOf("a")) != 3 || len(told) != 1 || told[0].String() != "2001:db8:1::/64" {
			t.Errorf("format %d: a has banned %v, and we speak of %v", version, h.PrefixesOf("a"), told)
		}
	}
}

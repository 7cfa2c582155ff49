package install

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestEveryFormatOfReceiptOpens(t *testing.T) {
	for version := 1; version <= receiptFormat; version++ {
		m := newMachine(t)
		text, err := os.ReadFile(fmt.Sprintf("testdata/installed-v%d.json", version))
		m.must(err)
		m.put(receiptPath, string(text))
		r, err := m.readReceipt()
		if m.must(err); len(r.Files) != 5 || !strings.HasPrefix(r.Files[configPath], "fc7b2a6b") || len(r.Dirs) != 9 || !r.MadeAccount {
			t.Errorf("format %d: %+v", version, r)
		}
	}
}

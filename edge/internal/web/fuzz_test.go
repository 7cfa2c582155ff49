package web

import (
	"strconv"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
)

func FuzzVerdict(f *testing.F) {
	for _, seed := range []string{"paid", `BAN ; reason="a \"b\""`, "bad; reason*=utf-8''%1b%5b2J%0a", `x; reason="ban"`, "bad; reason"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		verdict, params := parseVerdict(text)
		first, _, _ := strings.Cut(text[:min(len(text), longestVerdict)], ";")
		if verdict != "" && verdict != strings.ToLower(strings.TrimSpace(first)) {
			t.Errorf("the verdict is %q", verdict)
		}
		shown := bans.Cause{Rule: "bad request", Evidence: params["reason"]}.Reason()
		if !utf8.ValidString(shown) || utf8.RuneCountInString(shown) > bans.MaxReason || strings.ContainsFunc(shown, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Errorf("the reason is %q", shown)
		}
		// An upstream may put a client's words in a reason, and those must not undo the verdict.
		if verdict, _ := parseVerdict("ban; reason=" + strconv.Quote(text)); verdict != "ban" {
			t.Errorf("as a reason, it makes the verdict %q", verdict)
		}
	})
}

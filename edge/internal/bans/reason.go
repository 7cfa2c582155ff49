package bans

import (
	"strings"
	"unicode"
)

// MaxReason is the most characters that a reason holds.
const MaxReason = 200

// CleanReason makes untrusted text fit to be a reason: one line of printable
// characters, cut to MaxReason.
func CleanReason(text string) string {
	var clean []rune
	for _, r := range text {
		if len(clean) == MaxReason {
			break
		}
		if unicode.IsSpace(r) {
			r = ' '
		} else if !unicode.IsPrint(r) {
			r = unicode.ReplacementChar
		}
		clean = append(clean, r)
	}
	return strings.TrimSpace(string(clean))
}

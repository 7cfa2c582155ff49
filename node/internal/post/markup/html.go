// Package markup turns plain text into a post's HTML and back, and finds the
// timelines that the HTML links.
package markup

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
)

const idDigits = 64

var escaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", `"`, "&quot;", "\r", "", "\n", "<br>")

// HTML marks up text as stock clients do: line breaks, #hashtags and @mentions.
func HTML(text string) string {
	var html strings.Builder
	for {
		i := strings.IndexAny(text, "#@")
		if i < 0 {
			return html.String() + escaper.Replace(text)
		}
		html.WriteString(escaper.Replace(text[:i]))
		sign, rest := text[i], text[i+1:]
		if tag := prefix(rest, inHashtag); sign == '#' && tag != "" {
			fmt.Fprintf(&html, `<hashtag hashtag="%s"><span class="plugin-hashtag-left">#</span><span class="plugin-hashtag-right">%s</span></hashtag>`, bucket.Lower(tag), tag)
			text = rest[len(tag):]
		} else if id := prefix(rest, isHex); sign == '@' && len(id) == idDigits {
			fmt.Fprintf(&html, `<mention client_id="%s"></mention>`, id)
			text = rest[len(id):]
		} else {
			html.WriteByte(sign)
			text = rest
		}
	}
}

func prefix(text string, in func(rune) bool) string {
	return text[:len(text)-len(strings.TrimLeftFunc(text, in))]
}

func inHashtag(r rune) bool {
	return unicode.In(r, unicode.Letter, unicode.Number, unicode.Other_Alphabetic)
}

func isHex(r rune) bool { return strings.ContainsRune("0123456789abcdefABCDEF", r) }

package markup

import (
	"slices"
	"strings"
	"unicode"

	"golang.org/x/net/html"
)

const maxQuoteMarks = 4

var blocks = []string{"p", "div", "h1", "h2", "h3", "h4", "h5", "h6", "ul", "ol", "li", "tr", "pre", "hr", "blockquote", "reply", "repost", "sequel"}

// Text renders HTML as plain lines. It has no control character but the line feed.
func Text(source string) string {
	var page page
	for t := range tokens(source) {
		if t.Type == html.TextToken {
			page.text(t.Data)
		} else {
			page.tag(t)
		}
	}
	page.endLine()
	return strings.Trim(page.done.String(), "\n")
}

type page struct {
	done, line strings.Builder
	blank      bool // the last line was
	quoted     int
	hidden     bool
	verbatim   bool
	link       string // the open anchor's target, until its text has shown it
}

func (p *page) text(text string) {
	if p.hidden {
		return
	}
	if strings.TrimSpace(text) == p.link {
		p.link = ""
	}
	for _, r := range text {
		switch {
		case r == '\n' && p.verbatim:
			p.endLine()
		case unicode.IsSpace(r):
			p.line.WriteByte(' ')
		case unicode.IsPrint(r):
			p.line.WriteRune(r)
		case !unicode.Is(unicode.Cf, r): // those are invisible, and some reorder the line
			p.line.WriteRune(unicode.ReplacementChar)
		}
	}
}

func (p *page) tag(t html.Token) {
	opens := t.Type == html.StartTagToken
	if slices.Contains(blocks, t.Data) && p.line.Len() > 0 {
		p.endLine()
	}
	p.quoted = max(0, p.quoted+quoting(t))
	switch t.Data {
	case "script", "style":
		p.hidden = opens
	case "pre":
		p.verbatim = opens
	case "br":
		p.endLine()
	case "a":
		if target := p.link; target != "" {
			p.text(" <" + target + ">")
		}
		p.link = Attribute(t, "href")
	}
	if !opens {
		return
	}
	switch t.Data {
	case "li":
		p.text("- ")
	case "img":
		p.text("[" + strings.TrimSpace("image "+Attribute(t, "alt")) + "]")
	case "mention":
		p.text("@" + Attribute(t, "client_id"))
	case "reply", "repost", "sequel":
		p.text("[" + t.Data + ": " + Attribute(t, "post_id") + "]")
		p.endLine()
	}
}

func (p *page) endLine() {
	line := strings.TrimRight(p.line.String(), " ")
	p.line.Reset()
	if line != "" {
		line = strings.Repeat("> ", min(p.quoted, maxQuoteMarks)) + line
	}
	if line != "" || !p.blank {
		p.done.WriteString(line + "\n")
	}
	p.blank = line == ""
}

package preview

import (
	"cmp"
	"io"
	"net/url"
	"strings"
	"unicode"

	"golang.org/x/net/html"
	"golang.org/x/net/html/atom"

	"github.com/hv-edge/hv-edge/node/internal/post/markup"
)

// Limits on a preview's fields, in bytes.
const (
	maxTitle       = 512
	maxDescription = 2048
	maxURL         = 2048
)

// Page is the payload of a URLPreview response.
type Page struct {
	URL         string `json:"url"`
	Title       string `json:"title"`
	Description string `json:"description"`
	Image       string `json:"image_url"`
}

// parse reads as much of a page as it can. It builds no tree, so nesting costs nothing.
func parse(body io.Reader, from *url.URL) Page {
	found := map[string]string{}
	note := func(key, value string) { found[key] = cmp.Or(found[key], strings.TrimSpace(value)) }
	tokens := html.NewTokenizer(body)
	for kind := tokens.Next(); kind != html.ErrorToken; kind = tokens.Next() {
		if kind != html.StartTagToken && kind != html.SelfClosingTagToken {
			continue
		}
		switch tag := tokens.Token(); {
		case tag.DataAtom == atom.Meta:
			note(strings.ToLower(markup.Attribute(tag, "property")), markup.Attribute(tag, "content"))
			note(strings.ToLower(markup.Attribute(tag, "name")), markup.Attribute(tag, "content"))
		case tag.DataAtom == atom.Link && strings.EqualFold(markup.Attribute(tag, "rel"), "canonical"):
			note("<canonical>", markup.Attribute(tag, "href"))
		case tag.DataAtom == atom.Title && tokens.Next() == html.TextToken:
			note("<title>", string(tokens.Text()))
		}
	}
	return Page{
		URL:         cmp.Or(link(from, found["og:url"]), link(from, found["<canonical>"]), from.String()),
		Title:       text(cmp.Or(found["og:title"], found["twitter:title"], found["<title>"]), maxTitle),
		Description: text(cmp.Or(found["og:description"], found["twitter:description"], found["description"]), maxDescription),
		Image:       link(from, cmp.Or(found["og:image"], found["twitter:image"], found["twitter:image:src"])),
	}
}

// text makes one line of valid UTF-8, of at most limit bytes.
func text(s string, limit int) string {
	s = strings.Join(strings.FieldsFunc(s, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
	return strings.ToValidUTF8(s[:min(len(s), limit)], "")
}

// link returns an absolute web address, or nothing.
func link(from *url.URL, reference string) string {
	u, err := from.Parse(reference)
	if reference == "" || err != nil || u.Scheme != "https" && u.Scheme != "http" || len(u.String()) > maxURL {
		return ""
	}
	return u.String()
}

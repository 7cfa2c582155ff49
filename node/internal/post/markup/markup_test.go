package markup

import (
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func TestHTMLIsWhatStockWrites(t *testing.T) {
	count := 0
	for _, step := range nodetest.Recording(t, "dev") {
		if step.Command.Text != "" {
			if count++; HTML(step.Command.Text) != step.Result.HTML {
				t.Errorf("%s: got %s, want %s", step.Name, HTML(step.Command.Text), step.Result.HTML)
			}
		}
	}
	if count == 0 {
		t.Error("no text was recorded")
	}
}

func TestLinks(t *testing.T) {
	id := wire.Hash{7}
	source := `<reply post_id="` + id.String() + `" post_header_hex="0a">` + HTML("#quoted") + `</reply>` +
		HTML("@"+id.String()+" #b #a #B") + `<hashtag hashtag="A"/><mention client_id="short"></mention>`
	var got []string
	for _, link := range Links(source) {
		got = append(got, link.Type.String()+link.Hashtag+string(link.Parent))
		if link.Base != id && link.Base != bucket.HashtagID(link.Hashtag) {
			t.Errorf("%+v", link)
		}
	}
	if want := []string{"Hashtagb", "Hashtaga", "Mention", "ReplyToPost\n"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestText(t *testing.T) {
	typed := "a & <b> #Tag @" + strings.Repeat("ab", 32) + "\n\n  indented"
	for source, want := range map[string]string{
		HTML(typed): typed,
		"<p>one</p>\n<ul><li>a</li><li>b</li></ul>":        "one\n\n- a\n- b",
		`<a href="https://x">here</a> <a href=y>y</a>`:     "here <https://x> y",
		`<img alt="cat" src="data:..."><script>x</script>`: "[image cat]",
		`<reply post_id="ab">old</reply>new`:               "> [reply: ab]\n> old\nnew",
		"\x1b[2J&#27;\u009b\u202eab\rc":                    "\ufffd[2J\ufffd\ufffdab c",
		"a<br><br><br><br>b":                               "a\n\nb",
	} {
		if got := Text(source); got != want {
			t.Errorf("%q: got %q, want %q", source, got, want)
		}
	}
}

func FuzzMarkup(f *testing.F) {
	f.Add("<pre>\x1b\n</pre><reply/>#é @ <a href='\a'>")
	f.Fuzz(func(t *testing.T, input string) {
		Links(input)
		if text := Text(input); strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("got %q", text)
		}
		for _, link := range Links(HTML(input)) {
			if link.Type != bucket.Hashtag && link.Type != bucket.Mention {
				t.Errorf("plain text made %+v", link)
			}
		}
	})
}

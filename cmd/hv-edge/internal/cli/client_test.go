package cli

import (
	"encoding/json"
	"errors"
	"net/http/httptest"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode"

	"github.com/hv-edge/hv-edge/node"
	"github.com/hv-edge/hv-edge/node/client"
)

// clientRunner runs client commands against a node on loopback.
type clientRunner struct {
	*testing.T
	dir, server string
}

func newClientRunner(t *testing.T) clientRunner {
	server := httptest.NewUnstartedServer(nil)
	address := server.Listener.Addr().String()
	n, err := node.Open(node.Config{StateDir: t.TempDir(), Address: netip.MustParseAddrPort(address)})
	if err != nil {
		t.Fatal(err)
	}
	server.Config.Handler, server.EnableHTTP2 = n, true
	server.StartTLS()
	var running sync.WaitGroup
	running.Go(func() {
		if err := n.Run(t.Context()); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(func() {
		server.Close()
		running.Wait()
		n.Close()
	})
	return clientRunner{t, t.TempDir(), address}
}

// expect checks the exit status, and that the output mentions want and holds no control character.
func (r clientRunner) expect(status int, want string, args ...string) string {
	r.Helper()
	var stdout, stderr strings.Builder
	got := Main(append([]string{"client", args[0], "--state-dir", r.dir, "--config", os.DevNull, "--bootstrap", r.server}, args[1:]...), &stdout, &stderr)
	output := stdout.String() + stderr.String()
	if got != status || !strings.Contains(output, want) || strings.ContainsFunc(output, func(c rune) bool { return c != '\n' && !unicode.IsPrint(c) }) {
		r.Fatalf("%q: got status %d and %q, want %d and %q", args, got, output, status, want)
	}
	return stdout.String()
}

func clientJSON[T any](r clientRunner, args ...string) (result T) {
	r.Helper()
	if err := json.Unmarshal([]byte(r.expect(0, "", append(args, "--json")...)), &result); err != nil {
		r.Fatal(err)
	}
	return result
}

func TestClientPostsReadsAndReacts(t *testing.T) {
	r := newClientRunner(t)
	r.expect(0, "[]", "read", "#edge", "--json")
	r.expect(0, "No posts in #edge", "read", "#Edge")
	r.expect(0, "1 copy in #edge", "post", "first <line> #Edge\nsecond")
	r.expect(0, "\n    first <line> #Edge\n    second\n", "read", "#edge")

	const hostile = "\x1b[2J\u009b31m\x7f\u202e\U000e0001 &#7; \"\\ é"
	posted := clientJSON[postResult](r, "post", "--html", hostile)
	posts := clientJSON[[]map[string]string](r, "read", posted.ClientID)
	if len(posts) != 2 || posts[0]["html"] != hostile || posts[0]["post_id"] != posted.PostID || posts[1]["client_id"] != posted.ClientID {
		t.Errorf("got %q", posts)
	}
	r.expect(0, "Stopped at 1 post", "read", posted.ClientID, "--limit", "1")

	r.expect(0, "No feedback", "feedback", posted.ClientID, posted.PostID)
	r.expect(0, "on 1 server", "feedback", posted.ClientID, posted.PostID[:shortID], "Like")
	r.expect(0, `"name": "like"`, "feedback", posted.ClientID, posted.PostID, "--json")
	r.expect(exitFailure, "no post", "feedback", "#edge", posted.PostID)
}

func TestWhatReadPrintsIsEnoughToReplyAndReadTheReplies(t *testing.T) {
	r := newClientRunner(t)
	r.expect(0, "Posted", "post", "a #question")
	id := r.expect(0, "a #question", "read", "#question")[:shortID]
	r.expect(0, "1 copy in replies:"+id, "reply", "#question", id, "an answer")
	r.expect(0, "an answer", "read", "#question", "--replies-to", id)
	r.expect(exitFailure, "no post "+id, "read", "#other", "--replies-to", id)

	r.expect(0, "Following 1 timeline", "follow", "#question")
	r.expect(0, "a #question", "feed")
	r.expect(0, "#question", "trending")
	r.expect(0, clientJSON[[]readResult](r, "feed")[0].ClientID, "whoami")
}

func TestReadContinuesAfterAFailureAndReportsIt(t *testing.T) {
	gap := errors.New("unreadable bucket")
	timeline := func(yield func(client.Post, error) bool) {
		_ = yield(client.Post{ID: "new"}, nil) && yield(client.Post{}, gap) && yield(client.Post{ID: "old"}, nil)
	}
	var failure error
	if posts := slices.Collect(readable(timeline, &failure)); len(posts) != 2 || posts[1].ID != "old" || !errors.Is(failure, gap) {
		t.Errorf("got %v, %v", posts, failure)
	}
}

func TestClientRefusesBadUsage(t *testing.T) {
	r := clientRunner{t, t.TempDir(), "127.0.0.1:1"}
	r.expect(exitUsage, "empty", "post", " ")
	r.expect(exitUsage, "UTF-8", "post", "\xff")
	r.expect(exitUsage, "not a timeline", "read", "edge")
	r.expect(exitUsage, "not a timeline", "read", "#")
	r.expect(exitUsage, "--since", "read", "#edge", "--since", "soon")
	r.expect(exitUsage, "--limit", "read", "#edge", "--limit", "0")
	r.expect(exitUsage, "not a post's id", "feedback", "#edge", "abc")
	r.expect(exitUsage, "unknown reaction", "feedback", "#edge", strings.Repeat("a", shortID), "256")
}

func TestPostFromAFileLosesItsBOMAndFinalNewline(t *testing.T) {
	if text, err := postText("-", strings.NewReader("\ufeffhello\r\n")); text != "hello" || err != nil {
		t.Errorf("got %q, %v", text, err)
	}
}

func TestAPhraseFromAFileLosesOnlyItsBOMAndFinalNewline(t *testing.T) {
	if phrase, err := new(app).readPhrase(strings.NewReader("\ufeff two words \r\n")); phrase != " two words " || err != nil {
		t.Errorf("got %q, %v", phrase, err)
	}
}

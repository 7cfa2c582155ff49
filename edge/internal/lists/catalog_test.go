package lists

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v, want %q", err, want)
	}
}

func unopened(dir string) *Catalog {
	return New(Config{
		Dir: dir, MostBlocked: 3, MostAllowed: 3, Fetch: Fetch, Logger: slog.New(slog.DiscardHandler),
		OnChange: func() error { return nil }, OnProblem: func(string, error) {},
	})
}

func open(t *testing.T, dir string, configured ...*List) *Catalog {
	t.Helper()
	c := unopened(dir)
	check(t, c.Open(time.Now(), configured))
	return c
}

func holds(t *testing.T, c *Catalog, name, want string) {
	t.Helper()
	var got []string
	for prefix := range c.get(name).Set.All() {
		got = append(got, prefix.Addr().String())
	}
	if strings.Join(got, " ") != want {
		t.Errorf("%s holds %v, want %s", name, got, want)
	}
}

func TestARefusedDownloadLeavesTheLastGoodCopy(t *testing.T) {
	var answer atomic.Pointer[http.HandlerFunc]
	serve := func(h http.HandlerFunc) { answer.Store(&h) }
	body := func(text string, headers ...string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			for i := 0; i < len(headers); i += 2 {
				w.Header().Set(headers[i], headers[i+1])
			}
			fmt.Fprint(w, text)
		}
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*answer.Load())(w, r) }))
	defer server.Close()
	dir := t.TempDir()
	c := open(t, dir)
	serve(body("::2", "ETag", `"1"`))
	_, err := c.Import(t.Context(), Spec{Name: "a", Kind: Block, URL: server.URL + "/?key=secret", Refresh: time.Hour}, nil)
	check(t, err)
	c.get("a").Refresh = 0
	poll := func(h http.HandlerFunc) error {
		serve(h)
		c.pollURL(t.Context(), c.get("a"), new(attempt))
		return c.Problem("a")
	}
	for want, h := range map[string]http.HandlerFunc{
		"404":                  http.NotFound,
		"line 1: this is a we": body("<html>"),
		"suddenly empty":       body("# nothing"),
		"cut short":            body("::3\n", "Content-Length", "99"),
		"larger than 128 MiB":  body("::3\n", "Content-Length", "999999999"),
		"more than 3 entries":  body("::3 ::4 ::5 ::6"),
		"redirects":            func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/?key=secret", http.StatusFound) },
	} {
		refused(t, poll(h), want)
		holds(t, c, "a", "::2")
	}
	holds(t, open(t, dir), "a", "::2")
	check(t, poll(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("If-None-Match") == `"1"` {
			w.WriteHeader(http.StatusNotModified)
		}
	}))
	check(t, poll(body("::3")))
	holds(t, open(t, dir), "a", "::3")
}

func TestAConfiguredFileOutlastsItsFaultsAndKeepsItsTimeouts(t *testing.T) {
	dir, path := t.TempDir(), filepath.Join(t.TempDir(), "list")
	wanted := &List{Spec: Spec{Name: "lists.a", Kind: Block, File: path, Configured: true}}
	refused(t, unopened(dir).Open(time.Now(), []*List{wanted}), "no such file")
	check(t, os.WriteFile(path, []byte("add s ::2 timeout 60"), 0o600))
	open(t, dir, wanted)

	later, c := time.Now().Add(time.Hour), unopened(dir)
	check(t, c.Open(later, []*List{wanted}))
	if c.get("lists.a").Set.Running(later) != 0 {
		t.Error("a restart renewed the timeout")
	}

	check(t, os.WriteFile(path, []byte("::3\noops"), 0o600))
	c = open(t, dir, wanted)
	var a attempt
	c.pollFile(c.get("lists.a"), &a)
	c.pollFile(c.get("lists.a"), &a)
	refused(t, c.Problem("lists.a"), "line 2")
	holds(t, c, "lists.a", "::2")
	_, err := c.Prepare(time.Now(), []*List{wanted})
	refused(t, err, "line 2")

	open(t, dir)
	refused(t, unopened(dir).Open(time.Now(), []*List{wanted}), "line 2")
}

func TestTheStoreSetsDamageAsideAndRefusesANewerFormat(t *testing.T) {
	dir := t.TempDir()
	c := open(t, dir)
	_, err := c.Import(t.Context(), Spec{Name: "a", Kind: Block}, []byte("::2 ::3"))
	check(t, err)
	_, err = c.Import(t.Context(), Spec{Name: "b", Kind: Block}, []byte("::4 ::5"))
	refused(t, err, "together")
	_, err = c.Import(t.Context(), Spec{Name: "b", Kind: Allow}, []byte("::4 ::5"))
	check(t, err)
	lowered := unopened(dir)
	lowered.cfg.MostAllowed = 1
	refused(t, lowered.Open(time.Now(), nil), "host.list_entries")
	path := c.store.path("a")
	good, err := os.ReadFile(path)
	check(t, err)
	for size := range good {
		if _, err := decode(good[:size]); err == nil {
			t.Fatalf("accepted the first %d bytes", size)
		}
	}
	check(t, os.WriteFile(path, good[:len(good)-1], 0o600))
	_, damage, err := c.store.load()
	check(t, err)
	refused(t, damage, "a.list.damaged")
	check(t, os.WriteFile(path, []byte("hv-edge list 2\n"), 0o600))
	refused(t, unopened(dir).Open(time.Now(), nil), "newer hv-edge")
}

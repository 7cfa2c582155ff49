package lists

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

// server answers /STATUS with that status, and any other path with the path itself. The query becomes headers.
func server(t *testing.T) string {
	t.Helper()
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		maps.Copy(w.Header(), http.Header(r.URL.Query()))
		var status int
		if _, err := fmt.Sscanf(r.URL.Path, "/%d", &status); err == nil {
			w.WriteHeader(status)
		}
		fmt.Fprint(w, r.URL.Path[1:])
	}))
	t.Cleanup(s.Close)
	return s.URL + "/"
}

func atURL(name, url string) *List {
	return &List{Spec: Spec{Name: name, Kind: Block, URL: url, Refresh: 2 * time.Hour, Configured: true}}
}

func TestAFailingURLIsAskedLessAndLessOften(t *testing.T) {
	base := server(t)
	gone := httptest.NewServer(nil)
	gone.Close()
	const dated = "503?Date=Tue,+01+Jan+2030+00:00:00+GMT&Retry-After=Tue,+01+Jan+2030+03:00:00+GMT"
	for url, want := range map[string]string{
		base + "500":                            "[5m0s 10m0s 20m0s 40m0s 1h20m0s 2h0m0s 2h0m0s]",
		base + "nonsense":                       "[5m0s 10m0s 20m0s 40m0s 1h20m0s 2h0m0s 2h0m0s]",
		base + "429":                            "[1h0m0s 2h0m0s 2h0m0s]",
		base + "429?Retry-After=900":            "[15m0s 15m0s 20m0s]",
		base + "429?Retry-After=99999999999999": "[24h0m0s]",
		base + dated:                            "[3h0m0s 3h0m0s]",
		gone.URL:                                "[15s 30s 1m0s]",
	} {
		c := open(t, t.TempDir(), atURL("lists.a", url))
		var a attempt
		var waits []time.Duration
		for range strings.FieldsSeq(want) {
			a.due = time.Time{}
			c.pollURL(t.Context(), c.get("lists.a"), &a)
			waits = append(waits, (time.Until(a.due) + 2*time.Second).Round(5*time.Second))
		}
		due := a.due
		if c.pollURL(t.Context(), c.get("lists.a"), &a); fmt.Sprint(waits) != want || a.due != due {
			t.Errorf("%s: waits %v, want %s; asked early: %t", url, waits, want, a.due != due)
		}
	}
}

func inForce(t *testing.T, c *Catalog, want ...string) {
	t.Helper()
	var got []string
	for _, l := range c.Lists() {
		for prefix := range l.Set.All() {
			got = append(got, prefix.Addr().String())
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("%v are in force, want %v", got, want)
	}
}

func fetchAll(t *testing.T, c *Catalog) {
	t.Helper()
	for _, l := range c.Lists() {
		c.pollURL(t.Context(), l, new(attempt))
	}
}

func reload(t *testing.T, c *Catalog, configured ...*List) {
	t.Helper()
	apply, err := c.Prepare(time.Now(), configured)
	check(t, err)
	check(t, apply())
}

func TestOldEntriesStayUntilAChangedURLAnswers(t *testing.T) {
	base, dir := server(t), t.TempDir()
	old, broken, good := atURL("lists.old", base+"::2,::3"), atURL("lists.broken", base+"404"), atURL("lists.good", base+"::4,::5")
	c := open(t, dir, old)
	fetchAll(t, c)
	reload(t, c, broken)
	fetchAll(t, c)
	reload(t, c, broken)
	inForce(t, c, "::2", "::3")

	c = open(t, dir, broken)
	inForce(t, c, "::2", "::3")
	reload(t, c, good)
	inForce(t, c, "::2", "::3")
	// Both together would be over the limit of three.
	fetchAll(t, c)
	inForce(t, c, "::4", "::5")
	inForce(t, open(t, dir, good), "::4", "::5")
}

func TestARemovedURLGoesAtOnce(t *testing.T) {
	base := server(t)
	a, broken, allowed := atURL("lists.a", base+"::2"), atURL("lists.broken", base+"404"), atURL("lists.allowed", base+"404")
	allowed.Kind = Allow
	c := open(t, t.TempDir(), a, broken)
	fetchAll(t, c)
	reload(t, c, broken, allowed)
	inForce(t, c)
}

func TestAURLThatIsPutBackIsFollowedAgain(t *testing.T) {
	base, dir := server(t), t.TempDir()
	a := atURL("lists.a", base+"::2")
	c := open(t, dir, a)
	fetchAll(t, c)
	reload(t, c, atURL("lists.b", base+"404"))
	reload(t, c, a)
	if inForce(t, c, "::2"); c.get("lists.a").Awaits != nil {
		t.Error("it is still on its way out")
	}
}

func TestADeletedCopyIsStoredAgain(t *testing.T) {
	dir := t.TempDir()
	c := open(t, dir)
	_, err := c.Import(t.Context(), Spec{Name: "a", Kind: Block}, []byte("::2"))
	check(t, err)
	imported := c.get("a")
	check(t, os.RemoveAll(dir))
	c.pollCopy(imported, new(attempt))
	inForce(t, open(t, dir), "::2")

	_, err = c.Remove("a")
	check(t, err)
	c.pollCopy(imported, new(attempt))
	inForce(t, open(t, dir))
}

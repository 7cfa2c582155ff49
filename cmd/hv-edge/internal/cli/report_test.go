package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/mattn/go-runewidth"

	"github.com/hv-edge/hv-edge/edge/control"
)

var pictures = flag.String("pictures", "", "a folder for screenshots of the report")

const hostile = `</title></style></svg>"'><img src=x onerror="document.title='run'"><script>document.title='run'</script>{{.}}` + "\x1b[2J\u202e界"

// fullReport has text in every field that can hold some.
func fullReport(text string) control.Report {
	since := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)
	place := control.Place{Country: text, ASN: 64500, Network: text}
	ranked := slices.Repeat([]control.Ranked{{Name: text, Count: 1_234_567}, {Name: text, Count: 400_000}}, 5)
	offenders := slices.Repeat([]control.Offender{{Prefix: netip.MustParsePrefix("2001:db8:aaaa:bbbb::/64"), Bans: 3, Reason: text, Last: since, Doubt: text, Place: place}}, 10)
	r := control.Report{
		Host: text, Since: since, Until: since.Add(24 * time.Hour), Step: 30 * time.Minute, Approximate: true,
		Reasons: ranked, Refusals: ranked, Services: ranked, Countries: ranked, Networks: ranked, Repeaters: offenders, Doubts: offenders, DoubtCount: 50,
		Incidents: []control.Record{{Time: since, Event: text, Origin: text, Reason: text, By: text, Place: place}}, IncidentCount: 7,
	}
	for _, name := range []string{"admitted", "requests", "refused", "dropped", text} {
		values := make([]uint64, 48)
		values[10], values[11], values[47] = 999_900_000, 400_000_000, 1
		r.Traffic = append(r.Traffic, control.Series{Name: name, Total: 1_399_900_001, Values: values})
	}
	return r
}

func TestAFullReportFitsOneScreenAndStaysText(t *testing.T) {
	for _, size := range [][2]int{{80, 24}, {200, 50}} {
		lines := reportLines(fullReport(hostile), size[0], size[1])
		if len(lines) > size[1] || slices.ContainsFunc(lines, func(line string) bool {
			return runewidth.StringWidth(line) > size[0] || strings.ContainsAny(line, "\x1b\u202e")
		}) {
			t.Errorf("%v:\n%s", size, strings.Join(lines, "\n"))
		}
	}
}

func TestThePageStaysTextInChromium(t *testing.T) {
	if _, err := exec.LookPath("chromium"); err != nil {
		t.Skip("needs chromium")
	}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	ctx, cancel = chromedp.NewExecAllocator(ctx, slices.Concat(chromedp.DefaultExecAllocatorOptions[:], []chromedp.ExecAllocatorOption{
		chromedp.ExecPath("chromium"), chromedp.DisableGPU, chromedp.StartTimeout(2 * time.Minute), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND"),
	})...)
	defer cancel()
	ctx, cancel = chromedp.NewContext(ctx)
	defer cancel()

	type facts struct {
		Elements string
		Shown    int
		Overflow bool
	}
	look := func(name, text string, width int64) (f facts) {
		path := filepath.Join(t.TempDir(), "report.html")
		must((&app{out: bufio.NewWriter(new(strings.Builder))}).writePage(path, fullReport(text)))
		must(chromedp.Do(ctx, chromedp.EmulateViewport(width, 1500), chromedp.Navigate("file://"+path)))
		quoted, _ := json.Marshal(printable(text))
		f, err := chromedp.Run(ctx, chromedp.Evaluate[facts](`({
			Elements: [...document.querySelectorAll("*")].map(e => e.tagName + e.getAttributeNames()).join(),
			Shown: document.documentElement.textContent.split(`+string(quoted)+`).length - 1,
			Overflow: document.documentElement.scrollWidth > innerWidth})`))
		must(err)
		if *pictures != "" {
			picture, err := chromedp.Run(ctx, chromedp.CaptureScreenshot())
			must(err)
			must(os.WriteFile(filepath.Join(*pictures, name+".png"), picture, 0o644))
		}
		return f
	}
	// Hostile text must make the same elements as tame text, and be shown as often.
	tame := look("tame", "something", 1100)
	for name, width := range map[string]int64{"hostile": 1100, "phone": 400} {
		if got := look(name, hostile+strings.Repeat("W", 100), width); got != tame || got.Shown < 130 || got.Overflow || strings.Count(got.Elements, "rect") != 15 {
			t.Errorf("%s: shown %d times, not %d; overflow: %v; the same elements: %v", name, got.Shown, tame.Shown, got.Overflow, got.Elements == tame.Elements)
		}
	}
}

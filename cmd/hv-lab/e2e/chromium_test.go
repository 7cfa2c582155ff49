package e2e

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/chromedp/cdproto/cdp"
	cdppage "github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
)

const (
	hostileName = "hostile.example"
	// webRoot is the album as Chromium names it.
	webRoot = "https://" + albumName
)

// chromium starts a browser, which ends with the terminal, and returns its first tab. Flags are NAME or NAME=VALUE.
func (term *terminal) chromium(flags ...string) (first *tab, quit func()) {
	var namespace *os.File
	term.must(term.namespace.Do(func() (err error) {
		namespace, err = os.Open("/proc/thread-self/ns/net")
		return err
	}))
	defer namespace.Close()
	nsenter, err := exec.LookPath("nsenter")
	term.must(err)
	host := strings.TrimSuffix(term.Target.String(), ":443")
	options := slices.Concat(chromedp.DefaultExecAllocatorOptions[:], []chromedp.ExecAllocatorOption{
		chromedp.ExecPath("chromium"), chromedp.UserDataDir(term.dir), chromedp.DisableGPU, chromedp.StartTimeout(webPatience),
		chromedp.NoInheritEnv, chromedp.Env(term.environment(term.dir)...),
		chromedp.Flag("host-resolver-rules", fmt.Sprintf("MAP %s %s, MAP %s 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE %s", albumName, host, hostileName, term.Target.Addr())),
		// chromedp starts it from a thread of its own, which is outside the home.
		chromedp.ModifyCmdFunc(func(cmd *exec.Cmd) {
			cmd.Path, cmd.Args = nsenter, append([]string{nsenter, fmt.Sprintf("--net=/proc/%d/fd/%d", os.Getpid(), namespace.Fd())}, cmd.Args...)
		}),
	})
	for _, flag := range flags {
		if name, value, valued := strings.Cut(flag, "="); valued {
			options = append(options, chromedp.Flag(name, value))
		} else {
			options = append(options, chromedp.Flag(name, true))
		}
	}
	allocator, stop := chromedp.NewExecAllocator(term.ctx, options...)
	ctx, _ := chromedp.NewContext(allocator)
	term.must(chromedp.Do(ctx))
	return &tab{term, ctx}, func() { _ = chromedp.Cancel(ctx); stop() }
}

// trustingChromium accepts the album's certificate, and speaks one protocol, named as in ALPN.
func (term *terminal) trustingChromium(protocol string) (first *tab, quit func()) {
	flag := map[string]string{"http/1.1": "disable-http2", "h2": "disable-quic", "h3": "origin-to-force-quic-on=" + albumName + ":443"}[protocol]
	return term.chromium("ignore-certificate-errors-spki-list="+term.town.keyHash, flag)
}

type tab struct {
	term *terminal
	ctx  context.Context
}

func (b *tab) newTab() (opened *tab, closeTab func()) {
	ctx, cancel := chromedp.NewContext(b.ctx)
	return &tab{b.term, ctx}, cancel
}

func (b *tab) do(what string, steps ...chromedp.Action[chromedp.Void]) {
	if b.term.err != nil {
		return
	}
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.term.must(fmt.Errorf("%s: %w", what, err))
	}
}

func (b *tab) open(url string) { b.do("open "+url, chromedp.Navigate(url)) }

// evaluate runs JavaScript in the page, and waits for its result.
func evaluate[T any](b *tab, script string) (result T) {
	if b.term.err != nil {
		return result
	}
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](script, chromedp.EvalAwaitPromise))
	if err != nil {
		b.term.must(fmt.Errorf("%.40s: %w", script, err))
	}
	return result
}

func (b *tab) await(promise string) { evaluate[bool](b, promise+".then(() => true)") }

func (b *tab) seesPhotos(count int) {
	b.open(fmt.Sprint(webRoot, "/photos/", count))
	b.term.expect("photos shown", evaluate[int](b, "shown()"), count)
}

func (b *tab) spoke(protocol string) {
	b.term.expect("protocol", evaluate[string](b, `performance.getEntriesByType("navigation")[0].nextHopProtocol`), protocol)
}

// browsing keeps a paused film, a WebSocket and an event stream in one tab, while it does everything else in another.
func browsing(protocol string) func(*terminal) {
	return func(term *terminal) {
		const screens, perScreen = 30, 40
		cinema, quit := term.trustingChromium(protocol)
		defer quit()
		cinema.seesPhotos(1)
		cinema.spoke(protocol)
		cinema.await("openStreams()")
		cinema.await("startFilm()")
		resume := time.After(*readerPause)

		gallery, closeGallery := cinema.newTab()
		gallery.seesPhotos(200)
		cancelled := evaluate[int](gallery, fmt.Sprintf("scrollGallery(%d, %d)", screens, perScreen))
		term.expect("most photos were cancelled while scrolling", cancelled > screens*perScreen*3/4, true)
		gallery.open(webRoot + oddTarget)
		term.expect("the page at "+oddTarget, evaluate[string](gallery, "document.body.innerText"), oddTargetSeen)
		gallery.visitsHostilePage()
		gallery.seesPhotos(20)
		closeGallery()

		if term.err == nil {
			<-resume
		}
		cinema.do("return to the film", chromedp.Func(func(ctx context.Context, _ *chromedp.Target) error {
			_, err := chromedp.Call(ctx, cdppage.BringToFront, cdp.Empty{})
			return err
		}))
		cinema.await("resumeFilm()")
		cinema.await("useStreams()")
	}
}

// arrivingFromAHostilePage has no good traffic yet to weigh against the junk.
func arrivingFromAHostilePage(term *terminal) {
	b, quit := term.trustingChromium("h2")
	defer quit()
	b.visitsHostilePage()
	b.seesPhotos(20)
}

func (b *tab) visitsHostilePage() {
	const rounds = 20
	script, err := os.ReadFile("testdata/hostile.js")
	b.term.must(err)
	var listener net.Listener
	b.term.must(b.term.namespace.Do(func() (err error) {
		listener, err = net.Listen("tcp", "127.0.0.1:0")
		return err
	}))
	if listener == nil {
		return
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "<!doctype html><script>%s</script>", script)
	})}
	go func() { _ = server.Serve(listener) }()
	defer server.Close()
	b.open(fmt.Sprintf("http://%s:%d/", hostileName, listener.Addr().(*net.TCPAddr).Port))
	b.await(fmt.Sprintf("aimJunk(%q, %q, %d)", albumName, b.term.Target, rounds))
}

// clickingThroughTheWarning hesitates first. Chromium abandons each handshake until then, and some afterwards.
func clickingThroughTheWarning(term *terminal) {
	b, quit := term.chromium()
	defer quit()
	for range 5 {
		err := chromedp.Do(b.ctx, chromedp.Navigate(webRoot+"/photos/200"))
		term.expect(fmt.Sprintf("a warning (%v)", err), strings.Contains(fmt.Sprint(err), "ERR_CERT_AUTHORITY_INVALID"), true)
	}
	b.do("click through the warning",
		chromedp.Click(chromedp.CSS("#details-button")), chromedp.Click(chromedp.CSS("#proceed-link")), chromedp.WaitReady(chromedp.CSS(`img[src="/photo/199"]`)))
	term.expect("photos shown", evaluate[int](b, "shown()"), 200)
	b.await("openStreams()")
}

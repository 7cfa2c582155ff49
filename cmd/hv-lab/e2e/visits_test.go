package e2e

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
)

var honestVisits = flag.Int("visits", 0, "how many honest visits to make with real clients")

const (
	visitsPerSecond = 15
	// On a busy machine the visits slow down, instead of starving the daemon and the lossy link's relay.
	visitsAtOnce = 40
	privateHomes = 40
	// pageState tells a page that was asked too early from one that got an error status.
	pageState = `[location, document.readyState, typeof shown, ...performance.getEntries().map(e => e.responseStatus)].join(" ")`
)

type visit struct {
	name string
	// share is how many of 100 visits are of this kind.
	share int
	steps func(*terminal)
}

// TestHonestVisits gives the figure in docs/reference/conformance.md.
func TestHonestVisits(t *testing.T) {
	if *honestVisits == 0 {
		t.Skip("needs -visits; make test-long runs it")
	}
	w := newTown(t, "chromium", "nsenter", "curl", "wget", "git", "rclone")
	a := w.hostAlbum()
	shared, lossy := w.newHome(false, cleanLink), w.newHome(false, lossyLink)
	homes := slices.Concat(slices.Repeat([]*home{shared}, 50), slices.Repeat([]*home{lossy}, 10))
	for i := range privateHomes {
		homes = append(homes, w.newHome(i%2 == 0, cleanLink))
	}
	// Chromium is slow to start, so it runs only at the two busy addresses, and each visit gets a new profile in it.
	browsers := map[*home][]*tab{}
	for _, h := range []*home{shared, lossy} {
		for _, protocol := range []string{"h2", "h3"} {
			term := &terminal{home: h, ctx: t.Context(), dir: t.TempDir()}
			first, quit := term.trustingChromium(protocol)
			defer quit()
			check(t, term.err)
			browsers[h] = append(browsers[h], first)
		}
	}

	random := rand.New(rand.NewPCG(1, 1))
	kinds := []visit{
		{"curl over HTTP/2", 35, func(term *terminal) { term.fetchesPhotos("--http2 --parallel", 10) }},
		{"curl over HTTP/1.1", 15, func(term *terminal) { term.fetchesPhotos("--http1.1 --parallel --parallel-max 6", 10) }},
		{"an upload", 5, func(term *terminal) { term.uploads("--http2", 50_000) }},
		{"wget", 25, func(term *terminal) { term.mirrors(10) }},
		{"git", 2, func(term *terminal) { a.pushAndClone(term, "HTTP/2", 20_000) }},
		{"rclone", 1, func(term *terminal) { term.syncs(4, 20_000) }},
	}
	for _, habit := range oddHabits {
		kinds = append(kinds, visit{"an odd habit", 2, habit})
	}
	kinds = append(kinds, visit{"Chromium", 3, nil})
	var deck []visit
	for _, kind := range kinds {
		deck = append(deck, slices.Repeat([]visit{kind}, kind.share)...)
	}

	var (
		visiting sync.WaitGroup
		failures acknowledged[error]
	)
	start, pace, inFlight := time.Now(), time.Tick(time.Second/visitsPerSecond), make(chan struct{}, visitsAtOnce)
	for i := range *honestVisits {
		kind, h := deck[random.IntN(len(deck))], homes[random.IntN(len(homes))]
		if kind.steps == nil {
			if h != lossy {
				h = shared
			}
			kind.steps = browsers[h][random.IntN(2)].visitInNewProfile
		}
		<-pace
		inFlight <- struct{}{}
		visiting.Go(func() {
			defer func() { <-inFlight }()
			if err := h.inTerminal(kind.steps); err != nil {
				if failures.add(err); len(failures.all()) <= 20 {
					t.Errorf("visit %d, %s from %v: %v", i, kind.name, h.Addr, err)
				}
			}
		})
	}
	visiting.Wait()
	took, failed := time.Since(start).Round(time.Second), len(failures.all())
	bans := w.bannedNobody()
	t.Logf("%d visits in %v, %d requests at the upstream: %d bans, %d visits with a failed request, %d challenged",
		*honestVisits, took, a.requests.Load(), bans, failed, w.total("requests_challenged"))
}

// visitInNewProfile shares no connection, session or cache with earlier visits.
func (b *tab) visitInNewProfile(term *terminal) {
	ctx, closeTab := chromedp.NewContext(b.ctx, chromedp.WithNewBrowserContext())
	defer closeTab()
	defer context.AfterFunc(term.ctx, closeTab)()
	var failures acknowledged[string]
	failed := chromedp.Events(ctx, network.LoadingFailed)
	go func() {
		for event, err := range failed {
			if err == nil {
				failures.add(event.ErrorText)
			}
		}
	}()
	// On a busy machine the upstream runs short, and a newcomer first gets the page that earns a pass.
	const photos = 30
	visitor := &tab{term, ctx}
	_ = chromedp.Do(ctx, chromedp.Navigate(fmt.Sprint(webRoot, "/photos/", photos))) // That page may leave before it has loaded.
	visitor.do("reach the photos", chromedp.WaitReady(chromedp.CSS(fmt.Sprintf("img:nth-of-type(%d)", photos))))
	if term.expect("photos shown", evaluate[int](visitor, "shown()"), photos); term.err != nil {
		state, _ := chromedp.Run(ctx, chromedp.Evaluate[string](pageState)) // Without it, the failure is still reported.
		term.err = fmt.Errorf("%w; Chromium's errors: %v; the page: %s", term.err, failures.all(), state)
	}
}

package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
)

// Crowd shows a visitor who goes on reading while a scraper asks a site for twice what it can make.
func Crowd(ctx context.Context, l *lab.Lab, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	var scraper sync.WaitGroup
	defer scraper.Wait()
	defer cancel()
	a, errInstall := l.Install("")
	reader, err := l.Visitor(netip.MustParseAddr("198.51.100.20"))
	if err := errors.Join(errInstall, err, l.ServeSlowSite()); err != nil {
		return err
	}
	fmt.Fprintf(out, "\nNow a site that makes 8 pages a second:\n\n$ hv-edge run --listen :443 --upstream http://%s &\n\n", lab.SlowSite)
	if err := a.Start("--listen", ":443", "--upstream", "http://"+lab.SlowSite); err != nil {
		return err
	}
	read := func(when string, length time.Duration) error {
		var waits []time.Duration
		for end := time.Now().Add(length); time.Now().Before(end); time.Sleep(pingEvery) {
			began := time.Now()
			if err := reader.Get(ctx, "/", "Reader/1.0"); err != nil {
				return fmt.Errorf("the reader's request failed: %w", err)
			}
			waits = append(waits, time.Since(began))
		}
		slices.Sort(waits)
		fmt.Fprintf(out, "%-17v waits %v for a page %s\n", reader.Addr, waits[len(waits)/2].Round(10*time.Millisecond), when)
		return nil
	}
	if err := read("while it is quiet", 10*time.Second); err != nil {
		return err
	}
	fmt.Fprintf(out, "%-17v is a scraper: it asks for 15 pages a second, each from a new address\n", lab.Scrapers)
	var errScrape error
	scraper.Go(func() { errScrape = l.Scrape(ctx) })
	err = errors.Join(read("in the scraper's first 10 s", 10*time.Second), read("afterwards", 5*time.Second), a.Show(out, "top"), a.Show(out, "bans"))
	cancel()
	scraper.Wait()
	return errors.Join(err, errScrape, a.Stop())
}

package lab

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"
)

// SlowSite is the address of the upstream that [Lab.ServeSlowSite] runs.
const SlowSite = "127.0.0.1:8081"

// PageBytes is the size of its pages.
const PageBytes = 1024

// ServeSlowSite runs a site that makes eight pages a second, two at a time. It holds
// /poll for as long as the client stays, and reads whatever is sent to /upload.
func (l *Lab) ServeSlowSite() error {
	workers, page := make(chan struct{}, 2), strings.Repeat("x", PageBytes)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/poll":
			<-r.Context().Done()
		case "/upload":
			_, _ = io.Copy(io.Discard, r.Body)
		case "/quick":
		default:
			select {
			case workers <- struct{}{}:
				time.Sleep(250 * time.Millisecond)
				<-workers
			case <-r.Context().Done():
			}
		}
		_, _ = io.WriteString(w, page)
	})}
	return l.Host.Do(func() error {
		listener, err := net.Listen("tcp", SlowSite)
		if err == nil {
			l.undo = append(l.undo, server.Close)
			go func() { _ = server.Serve(listener) }()
		}
		return err
	})
}

// Scrape asks for 15 pages a second until ctx ends, each from the next of 1,000 addresses in Scrapers.
func (l *Lab) Scrape(ctx context.Context) error {
	if _, err := l.World.Output("ip", "route", "replace", "local", Scrapers.String(), "dev", "lo"); err != nil {
		return err
	}
	var requests sync.WaitGroup
	defer requests.Wait()
	for n, tick := 0, time.Tick(time.Second/15); n < maxConnections/2 && ctx.Err() == nil; n++ {
		from := Scrapers.Addr().As4()
		from[2], from[3] = byte(n), byte(1+n>>8)
		v := &Visitor{Target: netip.AddrPortFrom(Host4, Port), Dial: l.World.Dialer(netip.AddrFrom4(from))}
		requests.Go(func() { _ = v.Get(ctx, fmt.Sprint("/wiki/", n), "Scraper/1.0") }) // Many are turned away.
		<-tick
	}
	return nil
}

// Scrapers is where [Lab.Scrape] comes from.
var Scrapers = netip.MustParsePrefix("100.64.0.0/16")

// Get fetches a page on a new connection.
func (v *Visitor) Get(ctx context.Context, path, userAgent string) error {
	session, err := v.ConnectTLS(ctx)
	if err != nil {
		return err
	}
	defer session.Close()
	defer context.AfterFunc(ctx, func() { session.Close() })()
	fmt.Fprintf(session, "GET %s HTTP/1.1\r\nHost: lab\r\nUser-Agent: %s\r\nConnection: close\r\n\r\n", path, userAgent)
	response, err := http.ReadResponse(bufio.NewReader(session), nil)
	if err != nil {
		return err
	}
	if response.Body.Close(); response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return nil
}

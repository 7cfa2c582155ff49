package web

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/hv-edge/hv-edge/edge/internal/guard"
	proxy "github.com/hv-edge/hv-edge/edge/internal/upstream"
)

// answerByName fills a response with the visitor's name, and shows which of the visitors' headers came.
func answerByName(w http.ResponseWriter, r *http.Request) {
	name := r.URL.Path[1:]
	for key := range r.Header {
		if strings.HasPrefix(key, "Own-") {
			w.Header().Set(key, name)
		}
	}
	times, _ := strconv.Atoi(r.URL.RawQuery)
	body, _ := io.ReadAll(r.Body)
	if times%2 == 0 {
		w.Header().Set("Content-Length", strconv.Itoa(len(body)+times*len(name)))
	}
	_, _ = io.WriteString(w, string(body)+strings.Repeat(name, times))
}

// Only behind a proxy are exchanges, links and their buffers all used again.
func TestVisitorsWhoLeaveEarlyLeaveNothingInOthersAnswers(t *testing.T) {
	backend := httptest.NewServer(http.HandlerFunc(answerByName))
	defer backend.Close()
	address, err := proxy.ParseURL(backend.URL)
	check(t, err)
	for major := 1; major <= 3; major++ {
		// A simulated clock would stand still while the proxy waits on a real socket.
		t.Run(fmt.Sprint("HTTP", major), func(t *testing.T) {
			upstream, err := proxy.New(proxy.Config{URL: address}, 100, slog.New(slog.DiscardHandler))
			check(t, err)
			r := startRig(t, upstream, nil)
			r.Guard.SetMode(guard.Observe)
			client := r.client(major)
			var visitors sync.WaitGroup
			for visitor := range 6 {
				visitors.Go(func() {
					for i := range 24 {
						times := []int{0, 10, 11, 1000, 1001, 20_000, 20_001}[(visitor+i)%7]
						r.visitByName(client, fmt.Sprintf("%02d-%02d", visitor, i), times, i%4 == 1, i%5 == 2)
					}
				})
			}
			visitors.Wait()
		})
	}
}

func (r *rig) visitByName(client *http.Client, name string, times int, uploads, leaves bool) {
	ctx, leave := context.WithCancel(r.Context())
	defer leave()
	method, upload := http.MethodGet, ""
	if uploads {
		method, upload = http.MethodPost, strings.Repeat(name, times)
	}
	request, _ := http.NewRequestWithContext(ctx, method, fmt.Sprintf("https://%s/%s?%d", serverAddr, name, times), strings.NewReader(upload))
	request.Header.Set("Own-"+name, "1")
	response, err := client.Do(request)
	if err != nil {
		r.Errorf("%s: %v", name, err)
		return
	}
	defer response.Body.Close()
	own := 0
	for key, values := range response.Header {
		if strings.HasPrefix(key, "Own-") {
			if own++; key != "Own-"+name || len(values) != 1 || values[0] != name {
				r.Errorf("%s got %s: %q", name, key, values)
			}
		}
	}
	if leaves {
		return
	}
	if body, err := io.ReadAll(response.Body); err != nil || own != 1 || string(body) != upload+strings.Repeat(name, times) {
		r.Errorf("%s got status %d, and %d bytes that begin %.20q: %v", name, response.StatusCode, len(body), body, err)
	}
}

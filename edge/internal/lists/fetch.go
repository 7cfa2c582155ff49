package lists

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/lists/parse"
)

const (
	fetchTimeout = 40 * time.Second
	maxRedirects = 5
)

// Download asks for the list at a URL, of at most that many entries, unless it is the version that we have.
type Download struct {
	URL     string
	Have    stamp
	Entries int
}

// Fetched is a parsed list, or else is Unchanged or has a Failure.
type Fetched struct {
	Set       *cidr.Set `json:"-"`
	Format    string
	Warnings  []string
	Skipped   int
	Stamp     stamp
	Unchanged bool
	Failure   *Failure
}

// Failure is why a download gave no list.
type Failure struct {
	Cause string
	// Unanswered means that no server was reached. Otherwise Status may be its refusal, and Wait how long it asks to be left alone.
	Unanswered bool
	Status     int
	Wait       time.Duration
}

func (f Failure) Error() string { return f.Cause }

// Fetch downloads and parses a list.
func Fetch(ctx context.Context, d Download) Fetched {
	data, version, err := fetch(ctx, d.URL, d.Have)
	if errors.Is(err, errUnchanged) {
		return Fetched{Unchanged: true}
	}
	if err == nil {
		parsed, parseErr := parse.List(data, time.Now(), d.Entries)
		if err = parseErr; err == nil {
			return Fetched{Set: parsed.Set, Format: parsed.Format, Warnings: parsed.Warnings, Skipped: parsed.Skipped, Stamp: version}
		}
	}
	// The library's wrapper repeats the URL, with its query.
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err
	}
	failure, _ := errors.AsType[Failure](err)
	netError, _ := errors.AsType[*net.OpError](err)
	failure.Cause, failure.Unanswered = err.Error(), netError != nil && netError.Op == "dial"
	return Fetched{Failure: &failure}
}

// download returns errUnchanged if the server still has the version that we do.
func (c *Catalog) download(ctx context.Context, spec Spec, have stamp) (*List, error) {
	switch f := c.cfg.Fetch(ctx, Download{spec.URL, have, c.most(spec.Kind)}); {
	case f.Failure != nil:
		return nil, fmt.Errorf("%s: %w", spec.Source(), *f.Failure)
	case f.Unchanged:
		return nil, errUnchanged
	default:
		return &List{Spec: spec, Format: f.Format, Updated: time.Now(), Stamp: f.Stamp, Warnings: f.Warnings, Skipped: f.Skipped, Set: f.Set}, nil
	}
}

var client = &http.Client{Timeout: fetchTimeout, CheckRedirect: func(next *http.Request, via []*http.Request) error {
	if len(via) > maxRedirects {
		return fmt.Errorf("more than %d redirects", maxRedirects)
	}
	if via[len(via)-1].URL.Scheme == "https" && next.URL.Scheme != "https" {
		return errors.New("redirected from https to http")
	}
	// The previous URL can hold a key.
	next.Header.Del("Referer")
	return nil
}}

func fetch(ctx context.Context, from string, have stamp) (data []byte, version stamp, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, from, nil)
	if err != nil {
		return nil, version, err
	}
	request.Close = true
	for name, value := range map[string]string{"User-Agent": "hv-edge", "If-None-Match": have.ETag, "If-Modified-Since": have.LastModified} {
		if value != "" {
			request.Header.Set(name, value)
		}
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, version, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotModified && have != (stamp{}) {
		return nil, version, errUnchanged
	}
	if response.StatusCode != http.StatusOK {
		cause := fmt.Sprintf("the server answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
		return nil, version, Failure{Cause: cause, Status: response.StatusCode, Wait: askedWait(response, time.Now())}
	}
	data, err = ReadAll(response.Body, response.ContentLength)
	if version.ETag = response.Header.Get("ETag"); version.ETag == "" {
		version.LastModified = settledDate(response.Header)
	}
	return data, version, err
}

// askedWait reads Retry-After. A date counts from the server's own clock, if it gives that.
func askedWait(refusal *http.Response, now time.Time) time.Duration {
	text := refusal.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second
	}
	until, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	if sent, err := http.ParseTime(refusal.Header.Get("Date")); err == nil {
		now = sent
	}
	return until.Sub(now)
}

// settledDate distrusts a date of this very second, within which the list can change again.
func settledDate(h http.Header) string {
	if h.Get("Last-Modified") == h.Get("Date") {
		return ""
	}
	return h.Get("Last-Modified")
}

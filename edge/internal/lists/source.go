package lists

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
)

const (
	fetchTimeout = 40 * time.Second
	maxRedirects = 5
)

var (
	errTooLarge  = fmt.Errorf("larger than %d MiB", control.MaxListBytes>>20)
	errUnchanged = errors.New("not modified")
)

// stamp is a file's identity, size and time of change, or a URL's validators.
type stamp struct {
	File         string `json:"file,omitzero"`
	ETag         string `json:"etag,omitzero"`
	LastModified string `json:"last_modified,omitzero"`
}

// ReadAll reads a list whose size is known, or negative. It refuses a large one before reading any.
func ReadAll(r io.Reader, size int64) ([]byte, error) {
	if size > control.MaxListBytes {
		return nil, errTooLarge
	}
	data := bytes.NewBuffer(make([]byte, 0, max(size, 0)+bytes.MinRead))
	if _, err := data.ReadFrom(io.LimitReader(r, control.MaxListBytes+1)); err != nil {
		return nil, fmt.Errorf("cut short after %d bytes: %w", data.Len(), err)
	}
	if data.Len() > control.MaxListBytes {
		return nil, errTooLarge
	}
	return data.Bytes(), nil
}

func stampOf(info fs.FileInfo) stamp {
	// The inode's time of change also moves when a mode is put right, or an old date is kept.
	sys := info.Sys().(*syscall.Stat_t)
	return stamp{File: fmt.Sprint(sys.Ino, info.Size(), sys.Ctim.Nano())}
}

func statFile(path string) (stamp, error) {
	info, err := os.Stat(path)
	if err != nil {
		return stamp{}, err
	}
	return stampOf(info), nil
}

func readFile(path string) (data []byte, version stamp, err error) {
	// Opening a pipe must not wait for its writer.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, version, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, version, err
	}
	if !info.Mode().IsRegular() {
		return nil, version, fmt.Errorf("%s: not a regular file", path)
	}
	if data, err = ReadAll(file, info.Size()); err != nil {
		return nil, version, fmt.Errorf("%s: %w", path, err)
	}
	if after, err := file.Stat(); err != nil || stampOf(after) != stampOf(info) {
		return nil, version, fmt.Errorf("%s: it changed while it was being read", path)
	}
	return data, stampOf(info), nil
}

// CheckURL reports whether a list can be fetched from there.
func CheckURL(text string) error {
	if u, err := url.Parse(text); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return errors.New("a list's URL must look like https://HOST/PATH")
	}
	return nil
}

// Redact leaves out a URL's user, password and query.
func Redact(text string) string {
	u, err := url.Parse(text)
	if err != nil {
		return "a malformed URL"
	}
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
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

// fetch returns errUnchanged if the server still has the version that we do.
func fetch(ctx context.Context, from string, have stamp) (data []byte, version stamp, err error) {
	defer func() {
		// The library's wrapper repeats the URL, with its query.
		if wrapper, ok := errors.AsType[*url.Error](err); ok {
			err = wrapper.Err
		}
		if err != nil {
			err = fmt.Errorf("%s: %w", Redact(from), err)
		}
	}()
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
		return nil, version, answerError{response.StatusCode, askedWait(response, time.Now())}
	}
	data, err = ReadAll(response.Body, response.ContentLength)
	if version.ETag = response.Header.Get("ETag"); version.ETag == "" {
		version.LastModified = settledDate(response.Header)
	}
	return data, version, err
}

// answerError is a server's refusal, and how long it asks to be left alone.
type answerError struct {
	status int
	wait   time.Duration
}

func (e answerError) Error() string {
	return fmt.Sprintf("the server answered %d %s", e.status, http.StatusText(e.status))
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

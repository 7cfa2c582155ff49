package certs

import (
	"net/http"
	"strings"
	"testing"
)

func FuzzParseName(f *testing.F) {
	for _, seed := range []string{"Bücher.example.", "[2001:DB8::1]", "::ffff:192.0.2.1", "Public"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		name, err := ParseName(text)
		if again, _ := ParseName(name); err == nil && (again != name || name == "" || strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789.:-") != "") {
			t.Errorf("%q reads back as %q", name, again)
		}
	})
}

func FuzzRetryAfter(f *testing.F) {
	f.Add("4000000000")
	f.Add("Fri, 31 Dec 9999 23:59:59 GMT")
	f.Fuzz(func(t *testing.T, header string) {
		if wait := retryAfter(&http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {header}}}, epoch); wait > longestRetryAfter {
			t.Errorf("waits %v", wait)
		}
	})
}

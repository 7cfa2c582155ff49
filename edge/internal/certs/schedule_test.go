package certs

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"slices"
	"testing"
	"time"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func TestFailedOrdersStayUnderTheHourlyLimit(t *testing.T) {
	for name, between := range map[string]func(*attempts){"left alone": func(*attempts) {}, "hurried": (*attempts).resetBackoff} {
		var a attempts
		var placed []time.Time
		for now := epoch; len(placed) < 40; now = later(now, a.earliest()) {
			a.ordering(now)
			between(&a)
			if placed = append(placed, now); len(placed) > ordersPerHour && now.Sub(placed[len(placed)-1-ordersPerHour]) < time.Hour {
				t.Fatalf("%s: orders at %v", name, placed)
			}
		}
		if longest := placed[39].Sub(placed[38]); longest > 6*time.Hour || len(a.Orders) > len(orderWaits) {
			t.Errorf("%s: waits %v, and remembers %d orders", name, longest, len(a.Orders))
		}
	}
}

func TestARetryAfterEndsWithTheRequestThatEarnedIt(t *testing.T) {
	refused := request{Directory: "one", Names: []string{"old.example"}}
	for _, c := range []struct {
		next   request
		orders int
		want   time.Time
	}{
		{refused, 1, epoch.Add(day)},
		{request{Directory: "one", Names: []string{"new.example"}}, 1, time.Time{}},
		{request{Directory: "one", Names: []string{"new.example"}}, ordersPerHour, epoch.Add(time.Hour)},
		{request{Directory: "two", Names: refused.Names}, ordersPerHour, time.Time{}},
	} {
		a := attempts{Request: refused, RetryAfter: epoch.Add(day), Orders: slices.Repeat([]time.Time{epoch}, c.orders)}
		if a.setRequest(c.next); !a.earliest().Equal(c.want) {
			t.Errorf("%+v may be ordered at %v", c, a.earliest())
		}
	}
}

func TestRetryAfter(t *testing.T) {
	for header, want := range map[string]time.Duration{
		"90": 90 * time.Second, "": time.Hour, "soon": time.Hour, "4000000000": longestRetryAfter,
		epoch.Add(day).Format(http.TimeFormat): day,
	} {
		refusal := &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {header}}}
		if got := retryAfter(refusal, epoch); got != want {
			t.Errorf("%q: %v, want %v", header, got, want)
		}
	}
}

func TestWhenToRenew(t *testing.T) {
	for _, c := range []struct{ life, advised, want time.Duration }{
		{life: 160 * time.Hour, want: 80 * time.Hour},
		{life: 90 * day, want: 60 * day},
		{life: 90 * day, advised: 3 * day, want: 3 * day},
		{life: 90 * day, advised: 89 * day, want: 60 * day},
		{life: 90 * day, advised: -day, want: 6 * time.Hour},
	} {
		held := issued{Obtained: epoch, certificate: tls.Certificate{Leaf: &x509.Certificate{NotBefore: epoch, NotAfter: epoch.Add(c.life)}}}
		if c.advised != 0 {
			held.advice.SelectedTime = epoch.Add(c.advised)
		}
		if got := held.renewAt().Sub(epoch); got != c.want {
			t.Errorf("%+v: renews after %v", c, got)
		}
	}
}

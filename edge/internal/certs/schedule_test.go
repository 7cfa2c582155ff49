package certs

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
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

func TestOnlyAnotherAuthorityEndsARetryAfter(t *testing.T) {
	a := attempts{Request: request{Directory: "one"}, RetryAfter: epoch}
	if a.setRequest(request{Directory: "one", Names: []string{"new.example"}}); !a.earliest().Equal(epoch) {
		t.Errorf("new names may be ordered at %v", a.earliest())
	}
	if a.setRequest(request{Directory: "two"}); !a.earliest().IsZero() {
		t.Errorf("another authority must wait until %v", a.earliest())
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

package notify

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const secretURL = "https://hooks.example/SECRET"

// hook runs act, and then an hour more. It returns the batches that were accepted, the time of each attempt, and each report.
func hook(t *testing.T, downFor time.Duration, act func(*Notifier)) (got []batch, attempts []time.Duration, reports []error) {
	synctest.Test(t, func(t *testing.T) {
		n, start := New("web1"), time.Now()
		n.SetTarget(Target{secretURL, time.Minute})
		go n.Run(t.Context(), func(_ context.Context, url string, body []byte) error {
			if attempts = append(attempts, time.Since(start)); time.Since(start) < downFor {
				return errors.New("post " + url + ": refused")
			}
			got = append(got, batch{})
			return json.Unmarshal(body, &got[len(got)-1])
		}, func(err error) { reports = append(reports, err) })
		act(n)
		time.Sleep(time.Hour)
		synctest.Wait()
	})
	return got, attempts, reports
}

func TestEventsThatComeTogetherGoTogether(t *testing.T) {
	got, attempts, _ := hook(t, 0, func(n *Notifier) {
		n.Add(Event{Event: "attack", Reason: "<!channel> @all"})
		time.Sleep(time.Second)
		n.Add(Event{Event: "degraded"})
	})
	if len(got) != 1 || len(got[0].Events) != 2 || attempts[0] != gather || strings.Contains(got[0].Text, "<!") || strings.Contains(got[0].Text, "@all") {
		t.Errorf("%+v at %v", got, attempts)
	}
}

func TestAStormAndAnOutageKeepToTheRateAndAccountForEveryEvent(t *testing.T) {
	const events = 3600
	for _, downFor := range []time.Duration{0, 90 * time.Minute} {
		got, attempts, reports := hook(t, downFor, func(n *Notifier) {
			for i := range events {
				n.Add(Event{Reason: strconv.Itoa(i)})
				time.Sleep(time.Second)
			}
		})
		next := 0
		for _, b := range got {
			next += b.Omitted
			for _, e := range b.Events {
				if next++; e.Reason != strconv.Itoa(next-1) {
					t.Fatalf("event %s in place of %d", e.Reason, next-1)
				}
			}
		}
		for i := range attempts[1:] {
			if attempts[i+1]-attempts[i] < time.Minute {
				t.Errorf("requests at %v", attempts)
			}
		}
		if next != events || reports[len(reports)-1] != nil || downFor > 0 && (len(attempts) > 12 || strings.Contains(reports[0].Error(), "SECRET")) {
			t.Errorf("down for %v: %d events in %d attempts; %v", downFor, next, len(attempts), reports)
		}
	}
}

func TestACorrectedURLIsTriedAtOnce(t *testing.T) {
	const wrongFor = 40 * time.Minute
	got, attempts, _ := hook(t, wrongFor, func(n *Notifier) {
		n.Add(Event{Event: "attack"})
		time.Sleep(wrongFor)
		n.SetTarget(Target{secretURL + "2", time.Minute})
	})
	if len(got) != 1 || attempts[len(attempts)-1] != wrongFor+gather {
		t.Errorf("%+v at %v", got, attempts)
	}
}

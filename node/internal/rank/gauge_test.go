package rank

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

const millis = time.Millisecond

func TestGate(t *testing.T) {
	for name, c := range map[string]struct {
		gap, cookieAge time.Duration
		want           time.Duration
	}{
		"tight spacing":   {40 * millis, time.Second, 4 * time.Second},
		"prompt echoes":   {200 * millis, 0, 4 * time.Second},
		"ageing cookies":  {200 * millis, time.Second, time.Second},
		"silence between": {500 * millis, 0, time.Second},
	} {
		var b bursts
		for at := time.Duration(0); at <= 4*time.Second; at += c.gap {
			b.add(Gate{Length: time.Second, Spacing: 50 * millis}, read{at: time.Unix(1, 0).Add(at), bytes: 100, cookieAge: c.cookieAge, kernelRTT: 20 * millis})
		}
		if b.largest.Span != c.want {
			t.Errorf("%s: got %+v", name, b.largest)
		}
	}
}

func TestPausesAreDetected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		steady := detectPauses()
		time.Sleep(time.Second)
		frozen := detectPauses()
		frozen.timer.Stop()
		time.Sleep(time.Second)
		if steady.stop() || !frozen.stop() {
			t.Error("only a timer that stood still shows a stall")
		}
	})
}

func TestCookiesGoOnceASecondButNotBehindAnUpload(t *testing.T) {
	for uploaded, want := range map[int]int{100: 4, 1 << 20: 0} {
		synctest.Test(t, func(t *testing.T) {
			conn, _ := net.Pipe()
			m, echoes := NewMeter(conn, "pipe"), make(chan Echo, 100)
			m.Ping = func(context.Context) error { return nil }
			stop := m.Follow(&Watch{Heard: func(e Echo) { echoes <- e }, transfer: Transfer{Uploaded: uploaded}})
			time.Sleep(3500 * millis)
			stop()
			if time.Sleep(time.Minute); len(echoes) != want {
				t.Errorf("%d cookies with an upload of %d bytes", len(echoes), uploaded)
			}
		})
	}
}

package accesslog

import (
	"context"
	"encoding/json"
	"io"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

var hostile = Entry{
	Time: time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC), Client: netip.MustParseAddr("192.0.2.1"), Host: "example.org", Method: "GET", Target: `/a"b`,
	Protocol: "HTTP/2.0", Status: 403, UserAgent: "x\" 200\n\x1b[2J\xff\\", Decision: "refused", Reason: "rule bots", Seconds: 0.5,
}

func TestAClientsTextStaysInItsField(t *testing.T) {
	want := `192.0.2.1 - - [02/Jan/2030:03:04:05 +0000] "GET /a\x22b HTTP/2.0" 403 0 "-" "x\x22 200\x0A\x1B[2J\xFF\x5C" "example.org" refused "rule bots" 0.500` + "\n"
	if got := string(hostile.appendCombined(nil)); got != want {
		t.Errorf("got  %swant %s", got, want)
	}
	var read Entry
	if err := json.Unmarshal(hostile.appendJSON(nil), &read); err != nil || read.Target != `/a\x22b` || read.Decision != "refused" {
		t.Errorf("%+v, %v", read, err)
	}
}

func TestADiskThatHangsCostsLinesAndNoTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log Log
		log.Set(Config{Path: "access.log"})
		disk, file := io.Pipe()
		ctx, stop := context.WithCancel(t.Context())
		go log.Run(ctx, func() (io.WriteCloser, error) { return file, t.Context().Err() })
		log.Add(&hostile)
		time.Sleep(writeEvery)
		synctest.Wait()
		long := hostile
		long.Target = strings.Repeat("/", 2*longestField)
		for range mostWaitingBytes / longestField {
			log.Add(&long)
		}
		if err := log.Problem(time.Now()); err == nil || !strings.Contains(err.Error(), "too slowly") {
			t.Errorf("the loss is not reported: %v", err)
		}
		stop()
		if written, err := io.ReadAll(disk); err != nil || strings.Count(string(written), "\n")+log.lost != 1+mostWaitingBytes/longestField {
			t.Errorf("%d bytes were written and %d lines lost: %v", len(written), log.lost, err)
		}
	})
}

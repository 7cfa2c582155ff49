package cli

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mattn/go-runewidth"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/node"
)

func busyScreen() *screen {
	s, start := new(screen), time.Now()
	prefix := netip.MustParsePrefix("2001:db8:aaaa:bbbb::/64")
	busiest := control.Busiest{
		Sources:    slices.Repeat([]control.Activity{{Prefix: prefix, Requests: 1_234_567}}, 32),
		NewestBans: slices.Repeat([]control.Ban{{Prefix: prefix, Origin: "auto", Since: start, Reason: "\x1b[2J" + strings.Repeat("界", 100)}}, 32),
	}
	for _, name := range []string{"admitted", "requests", "refused", "dropped", "bans"} {
		// The oldest second is the highest, and each mark has nine seconds each.
		values := make([]uint64, 300)
		values[0], values[280], values[290], values[299] = 9000, 1, 4500, 8000
		busiest.Trend = append(busiest.Trend, control.Series{Name: name, Values: values})
	}
	status := daemon.Status{PID: 1, Node: &node.Status{Ready: true, Peers: 7}}
	status.Healthy, status.Since = true, start
	s.add(start, status, busiest)
	return s
}

func TestScreenOfEverySizeFitsAndStaysText(t *testing.T) {
	s := busyScreen()
	for _, size := range [][2]int{{80, 24}, {200, 70}, {40, 10}, {1, 1}} {
		lines := s.draw(size[0], size[1])
		if len(lines) != size[1] {
			t.Errorf("%v: %d lines", size, len(lines))
		}
		for _, line := range lines {
			if runewidth.StringWidth(line.text) > size[0] || strings.Contains(line.text, "\x1b") {
				t.Errorf("%v: %q", size, line.text)
			}
		}
	}
}

func TestScreenAt80By24(t *testing.T) {
	s := busyScreen()
	s.failure = errors.New("gone")
	lines := s.draw(80, 24)
	for row, want := range map[int]string{1: "NO ANSWER: gone", 3: " █··", 6: "··▁▄▇ 5m peak   9.0k", 10: "1234k", 23: "node: 7 peers"} {
		if !strings.Contains(lines[row].text, want) {
			t.Errorf("row %d is %q, want %q in it", row, lines[row].text, want)
		}
	}
}

package enforcer

import (
	"fmt"
	"log/slog"
	"net/netip"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/kernel"
)

func savedWatcher(version uint64) (*Watcher, *service) {
	l, host := limits.Strict()
	w := newWatcher(now, &Enforcer{
		Config: Config{
			StateDir: fmt.Sprint("testdata/logs-v", version), Limits: limits.NewLive(host, l, nil), Journal: events.NewJournal(now, host), Logger: slog.New(slog.DiscardHandler),
			Services: []Service{{Name: "ssh", Limits: l, Detector: "sshd", Log: "/var/log/auth.log", Window: time.Hour}},
		},
		Table: bans.NewTable(host, nil), Allowed: new(bans.AllowList), mirror: mirror{firewall: kernel.Idle("")},
	})
	return w, w.services[0]
}

func TestEveryFormatOfLogStateOpens(t *testing.T) {
	for version := uint64(1); version <= logsFormat.Version; version++ {
		w, s := savedWatcher(version)
		if len(w.shields.all(now)) != 2 || s.tally.Failures(now, netip.MustParsePrefix("192.0.2.7/32")) != 1 || s.position.Files[0].Offset != 100 {
			t.Errorf("format %d: %+v", version, s.logState)
		}
	}
}

func TestOnlyALongSessionRenewsAShield(t *testing.T) {
	w, s := savedWatcher(1)
	var open []kernel.Socket
	// The first has logged in, the second never has, and the third has but is back only to guess.
	for i, peer := range []string{"192.0.2.1:1", "192.0.2.7:1", "192.0.2.2:1"} {
		open = append(open, kernel.Socket{Cookie: uint64(i), Remote: netip.MustParseAddrPort(peer)})
		s.sockets.judge(now.Add(time.Duration(i)*sessionAge), open)
	}
	w.renewShields(now.Add(2 * sessionAge))
	if left := w.shields.all(now.Add(ShieldFor)); len(left) != 1 || left[open[0].Remote.Addr()].IsZero() {
		t.Errorf("shielded after a day: %v", left)
	}
}

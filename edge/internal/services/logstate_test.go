package services

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/kernel"
)

func savedWatcher(version uint64) (*Watcher, *service) {
	l, host := limits.Strict()
	w := NewWatcher(now, Config{
		StateDir: fmt.Sprint("testdata/logs-v", version), Limits: limits.NewLive(host, l, nil), Journal: events.NewJournal(now, host), Logger: slog.New(slog.DiscardHandler),
		Services: []Service{{Name: "ssh", Limits: l, Detector: "sshd", Log: "/var/log/auth.log", Window: time.Hour}},
		Table:    bans.NewTable(host, nil), Allowed: new(bans.AllowList),
	})
	w.firewall = kernel.Idle("")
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

func TestErasingReachesTheFile(t *testing.T) {
	w, _ := savedWatcher(1)
	w.StateDir, w.Problems = t.TempDir(), &events.Problems{Log: w.Logger}
	for _, addr := range []string{"192.0.2.1", "192.0.2.7"} {
		if err := w.Erase(now, netip.MustParsePrefix(addr+"/32")); err != nil {
			t.Fatal(err)
		}
		saved, err := os.ReadFile(filepath.Join(w.StateDir, logsFile))
		if err != nil || strings.Contains(string(saved), addr) || !strings.Contains(string(saved), "192.0.2.2") {
			t.Errorf("after erasing %s: %s: %v", addr, saved, err)
		}
	}
}

func TestAShieldHoldsOffAnotherHostsBan(t *testing.T) {
	w, s := savedWatcher(1)
	var lifted netip.Prefix
	w.OnRemoteLifted = func(_ time.Time, prefix netip.Prefix) { lifted = prefix }
	addr, ban := netip.MustParseAddr("198.51.100.9"), bans.Ban{Prefix: netip.MustParsePrefix("198.51.100.0/24")}
	if err := w.Table.Put(ban); err != nil {
		t.Fatal(err)
	}
	w.shield(time.Now(), s, addr)
	if banned, _ := w.Table.Blocks(time.Now(), addr); banned || lifted != ban.Prefix || !errors.Is(w.Table.Put(ban), bans.ErrSpared) {
		t.Errorf("lifted %v, and the table has %v", lifted, w.Table.All())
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

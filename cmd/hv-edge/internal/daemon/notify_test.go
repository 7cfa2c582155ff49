package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
)

func TestTheWatchdogIsPingedOnlyWhileStatusAnswers(t *testing.T) {
	address := fmt.Sprintf("@hv-edge-notify-%d", os.Getpid())
	systemd, err := net.ListenPacket("unixgram", address)
	if err != nil {
		t.Fatal(err)
	}
	defer systemd.Close()
	t.Setenv("NOTIFY_SOCKET", address)
	t.Setenv("WATCHDOG_USEC", "4000")

	d := &daemon{Options: Options{StateDir: t.TempDir()}, log: slog.New(slog.DiscardHandler)}
	l, err := socket.Listen(d.StateDir)
	if err != nil {
		t.Fatal(err)
	}
	// It answers once, and then hangs.
	hung := make(chan struct{})
	var first sync.Once
	server := &http.Server{ReadTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answered := false
		first.Do(func() { fmt.Fprint(w, "{}"); answered = true })
		if !answered {
			close(hung)
			<-r.Context().Done()
		}
	})}
	go func() { _ = server.Serve(l) }()
	defer server.Close()

	ctx, stop := context.WithCancel(t.Context())
	go func() { <-hung; time.Sleep(20 * time.Millisecond); stop() }()
	go func() { _ = d.notifySystemd(ctx); d.notify("STOPPING=1") }()
	if err := systemd.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"READY=1", "WATCHDOG=1", "STOPPING=1"} {
		got := make([]byte, 64)
		if n, _, err := systemd.ReadFrom(got); string(got[:n]) != want {
			t.Fatalf("got %q (%v), want %q", got[:n], err, want)
		}
	}
}

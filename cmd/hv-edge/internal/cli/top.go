package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/edge/control"
)

const (
	enterScreen = "\x1b[?1049h\x1b[?25l"
	leaveScreen = "\x1b[?25h\x1b[?1049l"
	controlC    = 3
)

type topSample struct {
	Status daemon.Status `json:"status"`
	control.Busiest
}

func (a *app) topCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "top",
		Short: "Watch traffic, the busiest sources and the newest bans, live",
		Long: `Watch the daemon live, until you press q. Without a terminal, print one screen.

CONNS are open connections. TRIES are connection attempts in the last 5 seconds
(limits.attempt_window), and REQS are requests in the last 30 (limits.request_window).`,
		Example: "  hv-edge top",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			first, err := a.sampleTop(command.Context())
			if err != nil {
				return err
			}
			view := new(screen)
			view.add(time.Now(), first.Status, first.Busiest)
			if !a.json && term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd())) {
				return a.watch(command.Context(), view)
			}
			return a.show(first, func() {
				for _, line := range view.draw(80, 24) {
					a.printLine("%s", line.text)
				}
			})
		},
	})
}

func (a *app) sampleTop(ctx context.Context) (s topSample, err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if s.Status, err = daemon.GetStatus(ctx, a.stateDir); err == nil {
		s.Busiest, err = socket.Get[control.Busiest](ctx, a.stateDir, control.RouteBusiest, nil)
	}
	return s, err
}

func (a *app) watch(ctx context.Context, view *screen) error {
	before, err := term.MakeRaw(int(os.Stdin.Fd()))
	if err != nil {
		return err
	}
	defer func() {
		fmt.Fprint(a.out, leaveScreen)
		_ = term.Restore(int(os.Stdin.Fd()), before) // The terminal may have gone.
	}()
	fmt.Fprint(a.out, enterScreen)

	ctx, quit := context.WithCancel(ctx)
	defer quit()
	go func() {
		defer quit()
		for key := make([]byte, 1); key[0] != 'q' && key[0] != controlC; {
			if _, err := os.Stdin.Read(key); err != nil {
				return
			}
		}
	}()
	resized, tick := make(chan os.Signal, 1), time.NewTicker(time.Second)
	signal.Notify(resized, syscall.SIGWINCH)
	defer tick.Stop()
	for {
		if err := a.draw(view); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-resized:
		case <-tick.C:
			if s, err := a.sampleTop(ctx); err != nil {
				view.failure = err
			} else {
				view.add(time.Now(), s.Status, s.Busiest)
			}
		}
	}
}

func (a *app) draw(view *screen) error {
	width, height, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil {
		return err
	}
	// A serial console reports no size.
	for row, line := range view.draw(cmp.Or(width, 80), cmp.Or(height, 24)) {
		if os.Getenv("NO_COLOR") != "" {
			line.style = ""
		}
		fmt.Fprintf(a.out, "\x1b[%d;1H\x1b[2K\x1b[%sm%s\x1b[m", row+1, line.style, line.text)
	}
	return a.out.Flush()
}

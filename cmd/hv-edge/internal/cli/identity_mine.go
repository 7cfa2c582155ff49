package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
)

// logEvery is the gap between the progress lines that go to a file or a pipe.
const logEvery = time.Minute

func (a *app) mineIdentity(c identityCall) error {
	own, err := c.file.Load()
	if err == nil {
		fmt.Fprintf(a.errOut, "There is already an identity for %s.\n", c.network)
		return a.printIdentity(c, own)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := a.checkStateOwner(); err != nil {
		return err
	}

	progress := &miningProgress{out: a.errOut, live: isTerminal(a.errOut), bits: c.file.Bits()}
	mining, stop := context.WithCancel(c.Context())
	var reporter sync.WaitGroup
	reporter.Go(func() { progress.report(mining) })
	own, err = c.file.Mine(mining, &progress.tries)
	stop()
	reporter.Wait()

	if errors.Is(err, context.Canceled) {
		return fmt.Errorf("stopped after %s tries, with no identity; nothing is lost, since the tries are independent", commas(progress.tries.Load()))
	}
	if err != nil {
		return err
	}
	return a.printIdentity(c, own)
}

// miningProgress shows no percentage and no countdown, since a search has neither.
type miningProgress struct {
	out   io.Writer
	live  bool // whether to redraw one line
	bits  int
	tries atomic.Uint64
}

// report prints until ctx ends. A search that takes under a second prints nothing.
func (p *miningProgress) report(ctx context.Context) {
	start, timer := time.Now(), time.NewTimer(time.Second)
	defer timer.Stop()
	for first := true; ; first = false {
		select {
		case <-ctx.Done():
			if p.live && !first {
				fmt.Fprintln(p.out)
			}
			return
		case <-timer.C:
		}
		if first {
			fmt.Fprintf(p.out, "Mining %d bits of work. The tries are independent, so the expected wait does not\n"+
				"shrink, and stopping loses nothing. One search in 20 takes three times as long.\n", p.bits)
		}
		line := p.line(time.Since(start))
		if p.live {
			fmt.Fprintf(p.out, "\r%s\x1b[K", line)
			timer.Reset(time.Second)
		} else {
			fmt.Fprintln(p.out, line)
			timer.Reset(logEvery)
		}
	}
}

func (p *miningProgress) line(elapsed time.Duration) string {
	tries := float64(p.tries.Load())
	rate, wait := tries/elapsed.Seconds(), "unknown"
	if expected := math.Exp2(float64(p.bits)) / rate * float64(time.Second); expected < math.MaxInt64 {
		wait = units.Rough(time.Duration(expected))
	}
	return fmt.Sprintf("%s: %s tries, %s a second, expected wait %s", units.Rough(elapsed), compact(tries), compact(rate), wait)
}

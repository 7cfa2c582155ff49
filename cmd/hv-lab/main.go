// Command hv-lab shows and measures hv-edge in private network namespaces. It is not shipped.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/demo"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/kernel/nettest"
)

var commands = map[string]func(ctx context.Context, subject string, args []string) error{
	"demo":  runDemo,
	"bench": runBench,
	// The benchmarks start these inside their namespaces.
	"load": runLoad,
	"bare": runBare,
	"bulk": runBulk,
}

func main() {
	if len(os.Args) < 3 || commands[os.Args[1]] == nil {
		fmt.Fprintln(os.Stderr, "usage: hv-lab demo PATH-TO-HV-EDGE\n       hv-lab bench PATH-TO-HV-EDGE [FLAG...] [ROW...]")
		os.Exit(2)
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "hv-lab:", err)
		os.Exit(1)
	}
}

func run() error {
	if err := nettest.Isolate(); err != nil {
		return fmt.Errorf("making network namespaces needs root: %w", err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return commands[os.Args[1]](ctx, os.Args[2], os.Args[3:])
}

func runDemo(ctx context.Context, binary string, _ []string) (err error) {
	l, err := lab.New(binary)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	if _, err := demo.Run(ctx, l, demo.MixedClients, os.Stdout); err != nil {
		return err
	}
	return demo.Crowd(ctx, l, os.Stdout)
}

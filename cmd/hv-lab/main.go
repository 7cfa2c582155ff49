// Command hv-lab shows hv-edge at work in private network namespaces. It is not shipped.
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
	"github.com/hv-edge/hv-edge/kernel/testnet"
)

func main() {
	if len(os.Args) != 3 || os.Args[1] != "demo" {
		fmt.Fprintln(os.Stderr, "usage: hv-lab demo PATH-TO-HV-EDGE")
		os.Exit(2)
	}
	if err := runDemo(os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, "hv-lab:", err)
		os.Exit(1)
	}
}

func runDemo(binary string) (err error) {
	if err := testnet.Isolate(); err != nil {
		return fmt.Errorf("the demo needs root, to make network namespaces: %w", err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	l, err := lab.New(binary)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	_, err = demo.Play(ctx, l, demo.MixedCast, os.Stdout)
	return err
}

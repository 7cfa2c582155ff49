package main

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"hv-edge": main}) }

// The scripts listen on loopback only, which needs no privilege and leaves the kernel alone.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("HV_EDGE_STATE_DIR", filepath.Join(env.WorkDir, "state"))
			env.Setenv("HV_EDGE_CONFIG", "/dev/null")
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"ready": ready, "exits": exits},
	})
}

// ready waits for the daemon, and sets $ADDR to where it listens.
func ready(ts *testscript.TestScript, _ bool, _ []string) {
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		status, err := daemon.GetStatus(context.Background(), ts.Getenv("HV_EDGE_STATE_DIR"))
		if err == nil {
			ts.Setenv("ADDR", status.Listen[0].String())
			return
		}
		if time.Now().After(deadline) {
			ts.Fatalf("%v", err)
		}
	}
}

// exits runs hv-edge with the other arguments, and expects the first as its exit status.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	if err := ts.Exec("hv-edge", args[1:]...); err == nil || err.Error() != "exit status "+args[0] {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
}

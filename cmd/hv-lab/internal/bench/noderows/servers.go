package noderows

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
)

// server runs alone in its Hashiverse network, so it is responsible for every bucket.
type server struct {
	name, address string
	pid           int
}

// startOurs keeps the whole guard in the path, with the load on its allow list.
func startOurs(l *lab.Lab) (server, error) {
	address := netip.AddrPortFrom(lab.Host4, lab.Port).String()
	a, err := l.Install(fmt.Sprintf("listen = [%q]\nbackend = \"none\"\n[lists]\nallow = [%q]\n", address, lab.Gateway4))
	if err != nil {
		return server{}, err
	}
	if err := bench.ServerSide.Confine(func() error { return a.Start() }); err != nil {
		return server{}, err
	}
	return server{"hv-edge", address, a.PID()}, nil
}

// startStock leaves abuse scoring off.
func startStock(l *lab.Lab, driver string) (_ server, stop func(), err error) {
	// The driver refuses a network that seems to have a way out.
	if _, err := l.Host.Output("ip", "route", "delete", "default"); err != nil {
		return server{}, nil, err
	}
	cmd := exec.Command(driver, "server", "--advertise", lab.Host4.String(), "--data-dir", filepath.Join(l.Dir, "stock"))
	// It warns of each announce that it makes to itself.
	cmd.Env, cmd.Stderr = append(os.Environ(), "RUST_LOG=error"), os.Stderr
	// It serves until its input closes.
	if _, err := cmd.StdinPipe(); err != nil {
		return server{}, nil, err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return server{}, nil, err
	}
	if err := bench.ServerSide.Confine(func() error { return l.Host.Start(cmd) }); err != nil {
		return server{}, nil, err
	}
	stop = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	var greeting struct{ Address string }
	if err := json.NewDecoder(output).Decode(&greeting); err != nil {
		stop()
		return server{}, nil, fmt.Errorf("the stock server did not start: %w", err)
	}
	return server{stock, greeting.Address, cmd.Process.Pid}, stop, nil
}

package noderows

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"
)

// drivers are the paths of node/internal/benchdriver and of scripts/interop/driver.
type drivers struct{ ours, stock string }

func findDrivers(suite *bench.Suite) (drivers, error) {
	d := drivers{filepath.Join(suite.Peers, "benchdriver"), filepath.Join(suite.Peers, "stock-driver")}
	for _, path := range []string{d.ours, d.stock} {
		if _, err := os.Stat(path); err != nil {
			return d, fmt.Errorf("%w; scripts/bench/hashiverse.sh builds it, and needs Go and Rust's cargo", err)
		}
	}
	return d, nil
}

// ask runs a driver, and decodes what it prints.
func ask[T any](cmd *exec.Cmd, start func(*exec.Cmd) error) (result T, err error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err = start(cmd); err == nil {
		err = cmd.Wait()
	}
	if err == nil {
		err = json.Unmarshal(stdout.Bytes(), &result)
	}
	if err != nil {
		return result, fmt.Errorf("%v: %w: %s", cmd, err, strings.TrimSpace(stderr.String()))
	}
	return result, nil
}

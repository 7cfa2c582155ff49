package claim

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"

	"github.com/hv-edge/hv-edge/kernel/nettest"
)

const holderEnv = "HV_CLAIM_HOLDER"

func TestMain(m *testing.M) {
	if os.Getenv(holderEnv) == "" {
		nettest.Main(m)
	}
	held, err := Take()
	fmt.Println(err)
	if _, _ = io.Copy(io.Discard, os.Stdin); err == nil {
		fmt.Println(held.Release())
	}
}

func takeIn(ns *nettest.Namespace) error {
	return ns.Do(func() error {
		held, err := Take()
		if err != nil {
			return err
		}
		return held.Release()
	})
}

func TestClaimEndsWithAKilledProcess(t *testing.T) {
	ns := nettest.TempNamespace(t)
	holder := exec.Command("/proc/self/exe")
	holder.Env = append(os.Environ(), holderEnv+"=1")
	_, inErr := holder.StdinPipe() // left open, to keep it waiting
	out, outErr := holder.StdoutPipe()
	if err := errors.Join(inErr, outErr, ns.Start(holder)); err != nil {
		t.Fatal(err)
	}
	if line, err := bufio.NewReader(out).ReadString('\n'); line != "<nil>\n" {
		t.Errorf("the holder said %q, %v", line, err)
	}
	if err := takeIn(ns); !errors.Is(err, ErrTaken) {
		t.Errorf("beside the holder: %v", err)
	}
	if err := takeIn(nettest.TempNamespace(t)); err != nil {
		t.Errorf("in another namespace: %v", err)
	}
	if err := holder.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	_ = holder.Wait() // reports the kill
	if err := takeIn(ns); err != nil {
		t.Errorf("after the kill: %v", err)
	}
}

package cli

import (
	"bytes"
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const throwawayIdentity = "../../../../node/testdata/stock/throwaway-identity.bin"

// identityRunner runs identity commands on a state directory of its own.
type identityRunner struct {
	*testing.T
	dir string
}

func newIdentityRunner(t *testing.T) identityRunner { return identityRunner{t, t.TempDir()} }

// expect checks the exit status and that the output mentions want, and returns standard output.
func (r identityRunner) expect(status int, want string, args ...string) string {
	r.Helper()
	var stdout, stderr strings.Builder
	got := Main(append([]string{"identity", "--state-dir", r.dir, args[0], "--config", os.DevNull}, args[1:]...), &stdout, &stderr)
	if output := stdout.String() + stderr.String(); got != status || !strings.Contains(output, want) {
		r.Fatalf("%v: got status %d and %q, want %d and %q", args, got, output, status, want)
	}
	return stdout.String()
}

func (r identityRunner) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r identityRunner) read(path string) []byte {
	r.Helper()
	content, err := os.ReadFile(path)
	r.must(err)
	return content
}

func (r identityRunner) expectPrivate(path string, want []byte) {
	r.Helper()
	info, err := os.Stat(path)
	r.must(err)
	if got := r.read(path); info.Mode() != 0o600 || !bytes.Equal(got, want) {
		r.Errorf("%s has mode %v and holds %x, want %x", path, info.Mode(), got, want)
	}
}

func TestIdentityIsMinedOnce(t *testing.T) {
	r := newIdentityRunner(t)
	r.expect(1, "no identity for dev", "show")
	mined := r.expect(0, `"network": "dev"`, "mine", "--json")
	r.expect(0, mined+"There is already an identity", "mine", "--json")
	r.expect(0, mined, "show", "--json")
	r.expect(1, "no identity for main", "export", "--network", "main")
}

func TestIdentityRoundTrip(t *testing.T) {
	r := newIdentityRunner(t)
	stock := r.read(throwawayIdentity)
	id := hex.EncodeToString(stock[177:])
	r.expect(0, id, "import", "--network", "main", throwawayIdentity)
	r.expect(0, id, "import", "--network", "main", throwawayIdentity)
	r.expect(0, "main needs 32", "show", "--network", "main")

	exported := filepath.Join(r.dir, "exported")
	r.expect(0, "private key", "export", "--network", "main", exported)
	r.expect(1, "file exists", "export", "--network", "main", exported)
	r.expectPrivate(exported, stock)

	// A backup of the state file serves as well.
	newIdentityRunner(t).expect(0, id, "import", "--network", "main", filepath.Join(r.dir, "main", "identity"))
}

func TestIdentityImportRefusals(t *testing.T) {
	r := newIdentityRunner(t)
	held := r.expect(0, "ID", "mine")
	r.expect(1, "holds another identity", "import", throwawayIdentity)
	r.expect(0, held, "show")

	cheap, stock := filepath.Join(r.dir, "dev", "identity"), r.read(throwawayIdentity)
	r.expect(1, "this network needs 32", "import", "--network", "main", cheap)
	r.expect(1, "over 209 bytes", "import", "--network", "main", "/dev/zero")
	for want, content := range map[string][]byte{
		"0 bytes long":          nil,
		"208 bytes long":        stock[1:],
		"does not yield its id": append(stock[:208:208], ^stock[208]),
	} {
		path := filepath.Join(r.dir, "offered")
		r.must(os.WriteFile(path, content, 0o600))
		r.expect(1, want, "import", "--network", "main", path)
	}
	r.expect(1, "no identity for main", "show", "--network", "main")
}

func TestDamagedIdentityIsLeftAlone(t *testing.T) {
	r := newIdentityRunner(t)
	r.expect(0, "ID", "mine")
	path := filepath.Join(r.dir, "dev", "identity")
	damaged := r.read(path)[:100]
	r.must(os.WriteFile(path, damaged, 0o600))
	r.expect(1, path, "mine")
	r.expect(1, path, "import", throwawayIdentity)
	r.expectPrivate(path, damaged)
}

func TestSecretGoesToNoTerminalOrSharedFile(t *testing.T) {
	r := newIdentityRunner(t)
	redirected, err := os.Create(filepath.Join(r.dir, "redirected"))
	r.must(err)
	defer redirected.Close()
	r.must(redirected.Chmod(0o644))
	r.must(writeSecret(redirected, []byte("secret")))
	r.expectPrivate(redirected.Name(), []byte("secret"))

	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	if err != nil {
		t.Skip("no terminal to try:", err)
	}
	defer terminal.Close()
	if writeSecret(terminal, []byte("secret")) == nil {
		t.Error("wrote to a terminal")
	}
}

func TestMiningProgressLine(t *testing.T) {
	for tries, want := range map[uint64]string{
		0:          "10s: 0 tries, 0 a second, expected wait unknown",
		25_000_000: "10s: 25M tries, 2.5M a second, expected wait 28m37s",
	} {
		p := miningProgress{bits: 32}
		p.tries.Store(tries)
		if got := p.line(10 * time.Second); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

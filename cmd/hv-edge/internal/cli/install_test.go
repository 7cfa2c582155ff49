package cli

import (
	"bufio"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/install"
	"github.com/hv-edge/hv-edge/node"
)

// inRoot runs a command with --root, and returns all that it printed.
func inRoot(t *testing.T, root string, want int, args ...string) string {
	t.Helper()
	var output strings.Builder
	if got := Main(append(args, "--root", root), &output, &output); got != want {
		t.Fatalf("%v exited %d, want %d:\n%s", args, got, want, &output)
	}
	return output.String()
}

func expectEmpty(t *testing.T, root string) {
	t.Helper()
	if left, err := os.ReadDir(root); err != nil || len(left) > 0 {
		t.Errorf("left in the root: %v, %v", left, err)
	}
}

func TestInstallInARootConsentsOnlyByFlag(t *testing.T) {
	for flags, want := range map[string]struct {
		network node.Network
		agreed  bool
	}{
		"":                           {node.Dev, false},
		"--yes":                      {node.Main, true},
		"--yes --accept-terms=false": {node.Main, false},
		"--upstream http://127.0.0.1:8080 --yes --domain example.org --email me@example.org": {node.Dev, true},
	} {
		root := t.TempDir()
		inRoot(t, root, 0, strings.Fields("install "+flags)...)
		settings, err := config.Load(filepath.Join(root, config.DefaultPath))
		if err != nil {
			t.Fatal(err)
		}
		if agreed := strings.Contains(settings.TOML(), "acme_agree_terms = true"); agreed != want.agreed || settings.Node.Network != want.network {
			t.Errorf("%q: network %v, agreed %v", flags, settings.Node.Network, agreed)
		}
		inRoot(t, root, 0, "uninstall")
		expectEmpty(t, root)
	}
}

func TestInstallKeepsSshdsPortOpen(t *testing.T) {
	root := t.TempDir()
	if err := errors.Join(os.MkdirAll(root+"/etc/ssh", 0o755), os.WriteFile(root+"/etc/ssh/sshd_config", []byte("Port 2200"), 0o644)); err != nil {
		t.Fatal(err)
	}
	inRoot(t, root, 0, "install")
	if settings, err := config.Load(root + config.DefaultPath); err != nil || !slices.Equal(settings.Edge.KeepOpen, []uint16{2200}) {
		t.Errorf("%+v, %v", settings, err)
	}
}

func TestDryRunsAndMistakesWriteNothing(t *testing.T) {
	root := t.TempDir()
	if plan := inRoot(t, root, 0, "install", "--dry-run"); !strings.Contains(plan, root+"/etc/systemd/system/hv-edge.service") {
		t.Errorf("the plan:\n%s", plan)
	}
	inRoot(t, root, exitUsage, "install", "--network", "mian")
	inRoot(t, root, exitUsage, "install", "--listen", "\"\nmode = 1")
	inRoot(t, root, exitUsage, "install", "--domain", "not a name")
	inRoot(t, "", exitUsage, "install", "--dry-run")
	expectEmpty(t, root)
}

func TestInstallsQuestions(t *testing.T) {
	for typed, want := range map[string]struct {
		network       string
		agreed, fails bool
	}{
		"y\nYes\r\n":     {"main", true, false},
		"\n\n":           {"dev", false, false},
		"maybe\nno\ny\n": {"dev", true, false},
		"y\n":            {"main", false, true},
	} {
		var c choices
		command := &cobra.Command{}
		c.addFlags(command)
		command.SetIn(strings.NewReader(typed))
		command.SetContext(t.Context())
		err := (&app{out: bufio.NewWriter(io.Discard)}).askQuestions(command, &c, true)
		if c.Network != want.network || c.AgreeTerms != want.agreed || (err != nil) != want.fails {
			t.Errorf("%q: %+v, %v", typed, c, err)
		}
	}
}

func TestRootsClientStaysOutOfTheServicesDirectory(t *testing.T) {
	services := t.TempDir()
	if dir := chooseStateDir("client", services, services); dir != services {
		t.Errorf("its owner's client uses %s", dir)
	}
	if err := os.Chown(services, os.Geteuid()+1, -1); err != nil {
		t.Skip(err)
	}
	t.Setenv("HOME", "/home/admin")
	for command, want := range map[string]string{"client": "/home/admin/.local/state/hv-edge", "identity": services, "status": services} {
		if dir := chooseStateDir(command, services, services); dir != want {
			t.Errorf("%s uses %s, want %s", command, dir, want)
		}
	}
}

func TestOneInstallRunsAtATime(t *testing.T) {
	root := t.TempDir()
	lock, err := install.Target{Root: root}.Lock()
	if err != nil {
		t.Fatal(err)
	}
	for _, command := range []string{"install", "uninstall"} {
		if said := inRoot(t, root, 1, command); !strings.Contains(said, "another install or uninstall is running") {
			t.Errorf("%s said %q", command, said)
		}
		inRoot(t, root, 0, command, "--dry-run")
	}
	expectEmpty(t, root)
	lock.Close()
	inRoot(t, root, 0, "install")
	inRoot(t, filepath.Join(root, "not", "there", "yet"), 0, "install")
}

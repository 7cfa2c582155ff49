package install

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// TestPackageScripts runs each script with its paths moved into a folder, beside programs that note their arguments.
func TestPackageScripts(t *testing.T) {
	systemPath := regexp.MustCompile(`([\s"])(/(?:etc|usr|run|var)/)`)
	for _, c := range []struct {
		command, policy, env string
		stopped, noUnit      bool
		calls, says          string
		fails                bool
	}{
		{command: "postinstall configure", noUnit: true, says: "To set hv-edge up"},
		{command: "postinstall 1", noUnit: true, says: "To set hv-edge up"},
		{command: "postinstall configure 1.0", noUnit: true},
		{command: "postinstall configure 1.0", calls: "install"},
		{command: "postinstall 2", calls: "install"},
		{command: "postinstall configure 1.0", stopped: true},
		{command: "postinstall configure 1.0", env: "DPKG_ROOT=/image"},
		{command: "postinstall configure 1.0", policy: "104", calls: "hv-edge.service restart, install"},
		{command: "postinstall configure 1.0", policy: "101", calls: "hv-edge.service restart", says: "does not allow"},
		{command: "postinstall abort-upgrade 1.1"},
		{command: "postinstall abort-remove"},
		{command: "postinstall abort-deconfigure in-favour other 1"},
		{command: "preremove remove", calls: "uninstall"},
		{command: "preremove 0", calls: "uninstall"},
		{command: "preremove upgrade 1.1"},
		{command: "preremove 1"},
		{command: "preremove remove", policy: "101", calls: "hv-edge.service stop", says: "does not allow", fails: true},
		{command: "preremove remove", policy: "101", stopped: true, calls: "uninstall"},
	} {
		root, args := t.TempDir(), strings.Fields(c.command)
		script, err := os.ReadFile("../../../../scripts/dist/" + args[0] + ".sh")
		if err != nil {
			t.Fatal(err)
		}
		const note = "#!/bin/sh\necho \"$*\" >>calls\n"
		files := map[string]string{
			"script": systemPath.ReplaceAllString(string(script), "${1}"+root+"$2"), "calls": "", "run/systemd/system/any": "",
			"usr/bin/hv-edge": note, "usr/bin/systemctl": "#!/bin/sh\n",
		}
		if c.stopped {
			files["usr/bin/systemctl"] += "exit 3"
		}
		if !c.noUnit {
			files[unitPath] = ""
		}
		if c.policy != "" {
			files["usr/sbin/policy-rc.d"] = note + "exit " + c.policy
		}
		for name, text := range files {
			path := filepath.Join(root, name)
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o700)); err != nil {
				t.Fatal(err)
			}
		}
		command := exec.Command("/bin/sh", append([]string{"script"}, args[1:]...)...)
		command.Dir, command.Env = root, append(strings.Fields(c.env), "PATH="+root+"/usr/bin")
		said, err := command.CombinedOutput()
		noted, _ := os.ReadFile(filepath.Join(root, "calls"))
		calls := strings.ReplaceAll(strings.TrimSpace(string(noted)), "\n", ", ")
		if calls != c.calls || (err != nil) != c.fails || !strings.Contains(string(said), c.says) || c.says == "" && len(said) > 0 {
			t.Errorf("%+v: called %q, said %q, and ended with %v", c, calls, said, err)
		}
	}
}

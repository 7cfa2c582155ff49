package cli

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/spf13/cobra"
)

func TestEveryCommandHasAnExampleAndAPlaceInTheManual(t *testing.T) {
	var manual strings.Builder
	if status := Main([]string{"man"}, &manual, &manual); status != 0 {
		t.Fatal(&manual)
	}
	for _, c := range withMembers(new(app).rootCommand()) {
		if !strings.Contains(c.Example, c.CommandPath()) {
			t.Errorf("%s has no example", c.CommandPath())
		}
		if !c.Hidden && !c.HasSubCommands() && !strings.Contains(manual.String(), ".SS "+roff(c.CommandPath())) {
			t.Errorf("%s is not in the manual", c.CommandPath())
		}
	}
}

func TestBuiltInCommandsHaveExamples(t *testing.T) {
	for _, command := range []string{"help", "completion", "completion bash", "completion zsh", "completion fish", "completion powershell"} {
		var help strings.Builder
		Main(strings.Fields(command+" --help"), &help, &help)
		if _, examples, _ := strings.Cut(help.String(), "Examples:"); !strings.Contains(examples, "hv-edge "+command) {
			t.Errorf("%s has no example:\n%s", command, &help)
		}
	}
}

func output(t *testing.T, status int, line string) string {
	t.Helper()
	var text strings.Builder
	if got := Main(strings.Fields(line), &text, &text); got != status {
		t.Fatalf("%s exited %d, want %d:\n%s", line, got, status, &text)
	}
	return text.String()
}

func TestHelpGroupsCommandsByTask(t *testing.T) {
	for _, c := range new(app).rootCommand().Commands() {
		if c.GroupID == "" && !c.Hidden && c.Name() != "version" {
			t.Errorf("%s is under no heading", c.Name())
		}
	}
	help := output(t, 0, "--help")
	for _, want := range []string{"Set up and run:\n  install ", "See what is happening:\n  status ", "Block or allow traffic:\n  ban ", "Use Hashiverse:\n  identity "} {
		if !strings.Contains(help, want) {
			t.Errorf("no %q in:\n%s", want, help)
		}
	}
}

func TestSwitchesArePrintedWithoutAValue(t *testing.T) {
	for _, c := range withMembers(new(app).rootCommand()) {
		path := strings.TrimPrefix(c.CommandPath(), "hv-edge")
		for _, help := range []string{output(t, 0, path+" --help"), output(t, 0, "help"+path)} {
			if strings.Contains(help, "[=") || strings.Contains(help, "default false") || !strings.Contains(help, "--help  ") {
				t.Errorf("%s:\n%s", c.CommandPath(), help)
			}
		}
	}
	for flag, start := range map[string]string{"--json": "{", "--json=true": "{", "--json=false": "hv-edge "} {
		if got := output(t, 0, "version "+flag); !strings.HasPrefix(got, start) {
			t.Errorf("version %s printed %q", flag, got)
		}
	}
}

func TestABadFlagValueIsNamed(t *testing.T) {
	for line, want := range map[string]string{
		"bans --sort size":           `--sort: "size" is not one of address, age, left, dropped` + "\n",
		"bans --format xml":          `--format: "xml" is not one of csv, ipset, nft, plain` + "\n",
		"conns --verdict far,slow":   `--verdict: "slow" is not one of`,
		"conns --within nowhere":     `--within: "nowhere" is not an address`,
		"mode attack --for 0":        `--for: "0" is`,
		"lists import - --refresh 1": `--refresh: "1" is not a duration`,
	} {
		if got := output(t, exitUsage, line+" --state-dir "+t.TempDir()); !strings.Contains(got, want) {
			t.Errorf("%s printed %q, want %q", line, got, want)
		}
	}
}

func TestEveryDefaultParses(t *testing.T) {
	for _, c := range withMembers(new(app).rootCommand()) {
		c.Flags().VisitAll(func(f *pflag.Flag) {
			if f.Value.Type() == "func" && f.DefValue != "" && f.Value.Set(f.DefValue) != nil {
				t.Errorf("%s --%s refuses its default, %q", c.CommandPath(), f.Name, f.DefValue)
			}
		})
	}
}

// withMembers lists a command and all those beneath it.
func withMembers(c *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{c}
	for _, member := range c.Commands() {
		all = append(all, withMembers(member)...)
	}
	return all
}

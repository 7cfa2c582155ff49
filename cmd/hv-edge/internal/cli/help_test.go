package cli

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestEveryCommandHasAnExampleAndAPlaceInTheManual(t *testing.T) {
	var manual strings.Builder
	if status := Main([]string{"man"}, &manual, &manual); status != 0 {
		t.Fatal(&manual)
	}
	var visit func(*cobra.Command)
	visit = func(c *cobra.Command) {
		if !strings.Contains(c.Example, c.CommandPath()) {
			t.Errorf("%s has no example", c.CommandPath())
		}
		if !c.Hidden && !c.HasSubCommands() && !strings.Contains(manual.String(), ".SS "+roff(c.CommandPath())) {
			t.Errorf("%s is not in the manual", c.CommandPath())
		}
		for _, member := range c.Commands() {
			visit(member)
		}
	}
	visit(new(app).rootCommand())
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

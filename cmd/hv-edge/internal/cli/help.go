package cli

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Commands are listed in the order in which they are added.
func init() { cobra.EnableCommandSorting = false }

// addTask adds commands under one heading of the help.
func addTask(root *cobra.Command, heading string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: heading, Title: heading + ":"})
	for _, command := range commands {
		command.GroupID = heading
	}
	root.AddCommand(commands...)
}

// plainSwitch hides a value's IsBoolFlag method, for which pflag prints "--json[=true|false]".
type plainSwitch struct{ pflag.Value }

// printSwitchesPlainly acts when help is printed, because cobra adds --help only then.
func printSwitchesPlainly(root *cobra.Command) {
	usage := root.UsageFunc()
	root.SetUsageFunc(func(command *cobra.Command) error {
		command.Flags().VisitAll(func(f *pflag.Flag) {
			if f.Value.Type() == "bool" {
				f.Value = plainSwitch{f.Value}
			}
		})
		return usage(command)
	})
}

var builtInExamples = map[string]string{
	"help":       "  hv-edge help ban",
	"completion": "  source <(hv-edge completion bash)",
	"bash":       "  hv-edge completion bash | sudo tee /etc/bash_completion.d/hv-edge",
	"zsh":        `  hv-edge completion zsh > "${fpath[1]}/_hv-edge"`,
	"fish":       "  hv-edge completion fish > ~/.config/fish/completions/hv-edge.fish",
	"powershell": "  hv-edge completion powershell | Out-String | Invoke-Expression",
}

// addBuiltIns adds cobra's own commands, with examples. Set the output first: they keep the one they find.
func addBuiltIns(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, command := range root.Commands() {
		if example, ok := builtInExamples[command.Name()]; ok {
			command.Example = example
			for _, shell := range command.Commands() {
				shell.Example = builtInExamples[shell.Name()]
			}
		}
	}
}

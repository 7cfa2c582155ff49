package cli

import "github.com/spf13/cobra"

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

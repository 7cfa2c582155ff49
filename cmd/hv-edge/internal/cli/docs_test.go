package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
)

var (
	repository = os.DirFS("../../../..")

	fencedBlock = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")
	promptLine  = regexp.MustCompile(`(?m)^\$ (.*)$`)
	codeSpan    = regexp.MustCompile("`([^`]+)`")
	link        = regexp.MustCompile(`\]\(([^)]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
	docsPath    = regexp.MustCompile(`\bdocs/[\w/-]+\.\w+(#[\w-]+)?`)
)

// readFiles returns the files under these roots whose names match, by their path in the repository.
func readFiles(t *testing.T, names string, roots ...string) map[string]string {
	t.Helper()
	wanted, files := regexp.MustCompile(names), map[string]string{}
	for _, root := range roots {
		err := fs.WalkDir(repository, root, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || !wanted.MatchString(name) {
				return err
			}
			text, err := fs.ReadFile(repository, name)
			files[name] = string(text)
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	if len(files) == 0 {
		t.Fatalf("no file in %v matches %s", roots, names)
	}
	return files
}

func readPages(t *testing.T) map[string]string { return readFiles(t, `\.md$`, "README.md", "docs") }

func withoutBlocks(page string) string { return fencedBlock.ReplaceAllString(page, "") }

// checkLink looks for the file and heading that a link in the page "from" names.
func checkLink(from, target string) error {
	if strings.HasPrefix(target, "https://") {
		return nil
	}
	file, anchor, _ := strings.Cut(target, "#")
	if file != "" {
		from = path.Join(path.Dir(from), file)
	}
	text, err := fs.ReadFile(repository, from)
	if err != nil || anchor == "" {
		return err
	}
	for _, title := range heading.FindAllStringSubmatch(withoutBlocks(string(text)), -1) {
		if anchor == strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-") {
			return nil
		}
	}
	return fmt.Errorf("%s has no heading #%s", from, anchor)
}

// parseCommand reads an hv-edge command line as Main would, without running it.
func parseCommand(args []string) (*cobra.Command, error) {
	root := new(app).rootCommand()
	addBuiltIns(root)
	command, rest, err := root.Find(args)
	if err != nil {
		return nil, err
	}
	command.InitDefaultHelpFlag()
	if err := command.ParseFlags(rest); err != nil {
		return nil, err
	}
	if command.HasSubCommands() && command.Flags().NArg() > 0 {
		return nil, fmt.Errorf("unknown command %q", command.Flags().Arg(0))
	}
	return command, nil
}

func checkCommand(words []string) error {
	if words[0] == "sudo" {
		words = words[1:]
	}
	switch program, args := path.Base(words[0]), words[1:]; program {
	case "ssh":
		return checkCommand(args[1:])
	case "make":
		makefile, err := fs.ReadFile(repository, "Makefile")
		if err == nil && !strings.Contains(string(makefile), "\n"+args[0]+":") {
			return fmt.Errorf("no make target %q", args[0])
		}
		return err
	case "go":
		for _, arg := range args {
			if dir, ok := strings.CutPrefix(strings.TrimSuffix(arg, "/..."), "./"); ok {
				if _, err := fs.Stat(repository, dir); err != nil {
					return err
				}
			}
		}
	case "hv-edge":
		command, err := parseCommand(args)
		if err != nil {
			return err
		}
		args = command.Flags().Args()
		if strings.Contains(command.Use, "PREFIX") || strings.Contains(command.Use, "ADDRESS") {
			_, err = parsePrefixes(args)
		}
		return errors.Join(err, command.ValidateArgs(args), command.ValidateRequiredFlags(), command.ValidateFlagGroups())
	}
	return nil
}

func checkScript(text string) error {
	script, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if err != nil {
		return err
	}
	var mistakes []error
	syntax.Walk(script, func(node syntax.Node) bool {
		if call, ok := node.(*syntax.CallExpr); ok && len(call.Args) > 0 {
			words, err := expand.Fields(nil, call.Args...)
			if err == nil {
				err = checkCommand(words)
			}
			if err != nil {
				mistakes = append(mistakes, fmt.Errorf("%s: %w", strings.Join(words, " "), err))
			}
		}
		return true
	})
	return errors.Join(mistakes...)
}

func checkBlock(t *testing.T, language, text string) (err error) {
	switch language {
	case "sh":
		return checkScript(text)
	case "console":
		for _, line := range promptLine.FindAllStringSubmatch(text, -1) {
			err = errors.Join(err, checkScript(line[1]))
		}
		return err
	case "toml":
		file := filepath.Join(t.TempDir(), "hv-edge.toml")
		if err = os.WriteFile(file, []byte(text), 0o600); err == nil {
			_, err = config.Load(file)
		}
		return err
	case "", "text", "ini", "nginx": // cmd/hv-lab/e2e runs the guides' nginx blocks.
		return nil
	}
	return fmt.Errorf("nothing checks a block of %q", language)
}

func TestDocsBlocksParse(t *testing.T) {
	for name, page := range readPages(t) {
		blocks := fencedBlock.FindAllStringSubmatch(page, -1)
		if 2*len(blocks) != strings.Count(page, "```") {
			t.Errorf("%s has a code fence that this test cannot read", name)
		}
		for _, block := range blocks {
			if err := checkBlock(t, block[1], block[2]); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}

// A command in a sentence may lack its arguments, so only its name and flags are checked.
func TestDocsSentencesNameRealCommands(t *testing.T) {
	for name, page := range readPages(t) {
		for _, span := range codeSpan.FindAllStringSubmatch(withoutBlocks(page), -1) {
			line, ok := strings.CutPrefix(strings.TrimPrefix(span[1], "sudo "), "hv-edge ")
			if !ok {
				continue
			}
			if _, err := parseCommand(strings.Fields(line)); err != nil {
				t.Errorf("%s: %s: %v", name, span[0], err)
			}
		}
	}
}

func TestDocsLinksResolve(t *testing.T) {
	pages := readPages(t)
	for name, page := range pages {
		for _, target := range link.FindAllStringSubmatch(withoutBlocks(page), -1) {
			if err := checkLink(name, target[1]); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
		if inDocs, ok := strings.CutPrefix(name, "docs/"); ok && inDocs != "README.md" && !strings.Contains(pages["docs/README.md"], "]("+inDocs+")") {
			t.Errorf("docs/README.md does not list %s", inDocs)
		}
	}
}

func TestDocsNamedInCodeExist(t *testing.T) {
	files := readFiles(t, `Makefile|\.(go|c|h|sh|py|md|ya?ml|toml|conf|service)$`, "Makefile", "bpf", "capabilities", "cmd", "edge", "kernel", "node", "scripts")
	for name, text := range files {
		for _, target := range docsPath.FindAllString(text, -1) {
			if err := checkLink("", target); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}

func TestDocsChecksCatchMistakes(t *testing.T) {
	for language, blocks := range map[string][]string{
		"sh": {
			"hv-edge bands", "sudo bin/hv-edge bans --colour", "hv-edge lists drop x", "hv-edge why", "hv-edge ban 192.0.2",
			"hv-edge mode attack --for soon", "true | ssh HOST hv-edge mode panic", "make nothing", "go test ./nowhere", "echo 'open",
		},
		"console": {"$ hv-edge bands\n"},
		"toml":    {"lisen = []", "[limits]\nrequests = -1"},
		"shell":   {"hv-edge bans"},
	} {
		for _, block := range blocks {
			if checkBlock(t, language, block) == nil {
				t.Errorf("the %s block %q passed", language, block)
			}
		}
	}
	if slices.ContainsFunc([]string{"nowhere.md", "glossary.md#nothing", "#nothing"}, func(target string) bool { return checkLink("docs/README.md", target) == nil }) {
		t.Error("a broken link passed")
	}
}

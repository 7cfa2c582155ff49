package compat

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// run returns the output of a command that needs no daemon.
func run(t *testing.T, binary string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	command := exec.Command(binary, args...)
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		t.Fatalf("hv-edge %s: %v: %s", strings.Join(args, " "), err, &stderr)
	}
	return string(output)
}

var (
	flagLine  = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[a-z0-9-]+)(?:\[=\S+\])?( \S+)?  `)
	firstWord = regexp.MustCompile(`^[a-z][a-z-]*`)
)

// addHelp adds a command and its flags, and reports whether the help is that command's own.
func (n names) addHelp(command, help string) bool {
	_, usage, _ := strings.Cut(help, "Usage:\n  ")
	if !strings.HasPrefix(usage, command+" ") && !strings.HasPrefix(usage, command+"\n") {
		return false
	}
	n["command "+command] = ""
	_, flags, _ := strings.Cut(usage, "Flags:")
	for _, match := range flagLine.FindAllStringSubmatch(flags, -1) {
		name := "flag " + command + " " + match[2]
		if n[name] = "a switch"; match[3] != "" {
			n[name] = "one with a value"
		}
		if match[1] != "" {
			n["flag "+command+" "+match[1]] = "short for " + match[2]
		}
	}
	return true
}

// commands asks a binary for its commands and flags. The help of a hidden command is found by
// trying the first word of each string in the source that the binary was built from.
func commands(t *testing.T, source tree, binary string) names {
	found := names{}
	var visit func(path ...string)
	visit = func(path ...string) {
		command := strings.Join(append([]string{"hv-edge"}, path...), " ")
		if _, seen := found["command "+command]; seen {
			return
		}
		help, _ := exec.Command(binary, append(path, "--help")...).Output() // An unknown command prints none.
		if !found.addHelp(command, string(help)) || !strings.Contains(string(help), command+" [command]") {
			return
		}
		for line := range strings.Lines(run(t, binary, slices.Concat([]string{"__complete"}, path, []string{""})...)) {
			if word := firstWord.FindString(line); word != "" {
				visit(slices.Concat(path, []string{word})...)
			}
		}
	}
	visit()
	// Every command has an example.
	for _, text := range source.literals(t, "cmd/hv-edge") {
		if example, ok := strings.CutPrefix(text, "  hv-edge "); ok && firstWord.MatchString(example) {
			visit(firstWord.FindString(example))
		}
	}
	return found
}

// addJSON adds the path and type of every key in a document.
func (n names) addJSON(t *testing.T, of, document string) {
	t.Helper()
	var walk func(path string, value any)
	walk = func(path string, value any) {
		kind := n[path]
		switch value := value.(type) {
		case map[string]any:
			kind = "an object"
			for key, member := range value {
				walk(path+"."+key, member)
			}
		case []any:
			kind = "an array"
			for _, item := range value {
				walk(path+"[]", item)
			}
		case string:
			kind = "a string"
		case float64:
			kind = "a number"
		case bool:
			kind = "a boolean"
		}
		n[path] = kind
	}
	var value any
	if err := json.Unmarshal([]byte(document), &value); err != nil {
		t.Fatalf("%s: %v: %q", of, err, document)
	}
	walk(of+": ", value)
}

// checkConfig has the new binary read a file in which the old one has written every key.
func checkConfig(t *testing.T, old, next string) {
	file := filepath.Join(t.TempDir(), "hv-edge.toml")
	check(t, os.WriteFile(file, []byte(run(t, old, "config", "show", os.DevNull)), 0o644))
	settings := func(binary string) names {
		found, section := names{}, ""
		for line := range strings.Lines(run(t, binary, "config", "show", file)) {
			line, _, _ = strings.Cut(line, " # ")
			if key, value, ok := strings.Cut(strings.TrimSpace(line), " = "); ok {
				found["config key "+section+key] = value
			} else if strings.HasPrefix(line, "[") {
				section = strings.TrimSpace(line) + " "
			}
		}
		return found
	}
	keeps(t, "config keys", settings(old), settings(next))
}

func TestHelpComparison(t *testing.T) {
	const help = `Usage:
  hv-edge ban PREFIX... [flags]

Flags:
      --for duration         how long
      --force[=true|false]   even if wide
  -y, --yes                  ask nothing
`
	parse := func(oldnew ...string) names {
		n := names{}
		n.addHelp("hv-edge ban", strings.NewReplacer(oldnew...).Replace(help))
		return n
	}
	old := parse()
	wantLines(t, old.lostIn(parse("[=true|false]", "", "duration", "time", "how long", "until when")))
	wantLines(t, old.lostIn(parse("--force", "--anyway")), "flag hv-edge ban --force is gone")
	wantLines(t, old.lostIn(parse("-y,", "   ")), "flag hv-edge ban -y is gone")
	wantLines(t, old.lostIn(parse("--yes", "--yes word")), "flag hv-edge ban --yes was a switch, and is one with a value")
	wantLines(t, old.lostIn(parse("ban PREFIX", "bans PREFIX"))[:1], "command hv-edge ban is gone")
}

func TestJSONComparison(t *testing.T) {
	parse := func(document string) names {
		n := names{}
		n.addJSON(t, "bans", document)
		return n
	}
	old := parse(`[{"count": 1, "until": "soon", "by": {"host": "a"}}]`)
	wantLines(t, old.lostIn(parse(`[{"count": 2, "until": null, "by": {"host": "b"}, "more": 1}]`)))
	wantLines(t, old.lostIn(parse(`[{"count": "1", "until": "soon", "by": {}}]`)),
		"bans: [].by.host is gone", "bans: [].count was a number, and is a string")
}

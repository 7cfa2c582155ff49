package edge

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// wayIn lists the edge's packages from the innermost outward. A package may import only from earlier rows.
var wayIn = [][]string{
	{"wire"},
	{"cidr", "periodic", "message", "ipc", "rawio"},
	{"limits", "match", "fair", "pass"},
	{"bans", "events", "detect"},
	{"guard", "store", "lists", "share", "certs", "logs", "upstream", "history", "geo", "notify", "accesslog"},
	{"rules", "listener", "sites"},
	{"web", "services"},
	{"worker", "enforcer"},
	{"supervisor"},
	{"admin"},
}

// decisions take the time as an argument and make no system call.
var decisions = []string{"wire", "cidr", "limits", "match", "fair", "pass", "bans", "events", "detect", "guard", "rules"}

// mayImport gives the other top-level folders that each one may use.
var mayImport = map[string][]string{
	"bpf": {}, "capabilities": {}, "kernel": {"bpf"}, "edge": {"kernel"}, "node": {"kernel"},
	"cmd": {"bpf", "capabilities", "kernel", "edge", "node"},
}

func TestImportsFollowTheWayIn(t *testing.T) {
	const module = "github.com/hv-edge/hv-edge/"
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...").Output()
	check(t, err)
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		from := strings.TrimPrefix(paths[0], module)
		if name := edgePackage(from); name != "" && row(name) < 0 {
			t.Errorf("%s has no place in wayIn", from)
		}
		for _, path := range paths[1:] {
			to, ours := strings.CutPrefix(path, module)
			if ours && !allowedImport(from, to) || slices.Contains(decisions, edgePackage(from)) && reachesTheSystem(to) {
				t.Errorf("%s must not import %s", from, to)
			}
		}
	}
}

func allowedImport(from, to string) bool {
	if top(from) != top(to) {
		return slices.Contains(mayImport[top(from)], top(to))
	}
	a, b := edgePackage(from), edgePackage(to)
	return a == "" || b == "" || a == b || row(a) > row(b)
}

func reachesTheSystem(path string) bool {
	return slices.Contains([]string{"os", "net/http", "syscall", "golang.org/x/sys/unix"}, path) || top(path) == "kernel"
}

func top(path string) string { return strings.Split(path, "/")[0] }

func edgePackage(path string) string {
	if rest, ok := strings.CutPrefix(path, "edge/internal/"); ok {
		return top(rest)
	}
	return ""
}

func row(name string) int {
	return slices.IndexFunc(wayIn, func(names []string) bool { return slices.Contains(names, name) })
}

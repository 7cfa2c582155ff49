package compat

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/edge/control"
)

func TestBinary(t *testing.T) {
	source := release(t)
	t.Parallel()
	old, next := source.build(t), current.build(t)
	flags := commands(t, source, old)

	t.Run("commands", func(t *testing.T) { keeps(t, "commands and flags", flags, commands(t, current, next)) })
	t.Run("config", func(t *testing.T) { checkConfig(t, old, next) })
	t.Run("outputs", func(t *testing.T) {
		t.Parallel()
		before, after := newHost(t, old), newHost(t, next)
		before.fill()
		after.fill()
		keeps(t, "metrics and labels", before.metrics(), after.metrics())
		routes := slices.DeleteFunc(source.literals(t, "cmd/hv-edge", "edge/control"), func(text string) bool { return !controlRoute.MatchString(text) })
		keeps(t, "routes and their JSON keys", before.routes(routes), after.routes(routes))

		printed := before.printJSON()
		for name := range flags {
			if command, ok := strings.CutSuffix(strings.TrimPrefix(name, "flag "), " --json"); ok && printed[command+": "] == "" {
				t.Errorf("printJSON does not run %s", command)
			}
		}
		keeps(t, "JSON keys of commands", printed, after.printJSON())
		// The old command line sends the queries and bodies that the release's routes take.
		after.use(old)
		keeps(t, "JSON keys of old commands with the new daemon", printed, after.printJSON())
	})
	t.Run("state", func(t *testing.T) {
		t.Parallel()
		checkUpgrade(newHost(t, old), next)
	})
}

// printJSON runs every command that has --json, in a state that fills its lists. It can be repeated.
func (h *host) printJSON() names {
	found := names{}
	in := func(a *lab.Appliance, command string, args ...string) {
		output, err := a.Run(slices.Concat(strings.Fields(command), args, []string{"--json"})...)
		// doctor reports what it finds, and fails if that is bad.
		if command != "doctor" {
			check(h.T, err)
		}
		found.addJSON(h.T, "hv-edge "+command, output)
	}
	for _, line := range []string{
		"version", "doctor", "status", "top", "peers", "bans", "reload", "config check", "config show",
		"mode: attack --for 1h", "mode: normal",
		"allow add: 198.18.0.1 --for 1h", "allow list: --all",
		"ban: 198.18.0.0/24 198.18.0.2 --for 2h --reason test", "ban: 198.18.0.0/24 --for 1h",
		"unban: 198.18.0.2 --reason test", "unban: --within 198.18.0.0/24 --origin manual", "allow remove: 198.18.0.1",
		"bans: --within 203.0.113.0/24 --origin remote",
		"why: " + repeatOffender, "why: " + pastOffender,
		"lists check: " + h.write("one.txt", "198.18.1.1\n"),
		"lists import: --name test --as block --allow-empty " + filepath.Join(h.Dir, "one.txt"),
		"lists import: --name test --once " + h.write("two.txt", "198.18.1.2\n"), "lists show", "lists remove: test",
		"identity show", "identity mine",
		"client ping", "client post: again", "client read: #compat --since 1h", "client feedback: #compat " + h.post.ID + " like --since 1h",
	} {
		command, args, _ := strings.Cut(line, ": ")
		in(h.Appliance, command, strings.Fields(args)...)
	}
	h.whileConnected(func() {
		in(h.Appliance, "conns")
		in(h.Appliance, "why", visitorAddr)
	})
	identity := filepath.Join(h.TempDir(), "identity")
	h.do("identity export " + identity)
	in(h.install(""), "identity import", identity)

	proxy := h.install("listen = '127.0.0.1:0'\nupstream = 'http://127.0.0.1:9'\nmetrics = ''")
	check(h.T, proxy.Start())
	in(proxy, "status")
	check(h.T, proxy.Stop())
	return found
}

var controlRoute = regexp.MustCompile(`^[A-Z]+ /v\d+/[\w/-]+$`)

// routes calls each route. Those that make changes get no body, so most refuse; printJSON sends them valid requests.
func (h *host) routes(patterns []string) names {
	found, socket := names{}, filepath.Join(h.StateDir(), "control.sock")
	h.whileConnected(func() {
		for _, pattern := range patterns {
			method, path, _ := strings.Cut(pattern, " ")
			status, body := h.request("unix", socket, method, path+"?address="+repeatOffender)
			if status != http.StatusNotFound && status != http.StatusMethodNotAllowed {
				found["route "+pattern] = fmt.Sprint("answered with ", status)
			}
			if status == http.StatusOK {
				found.addJSON(h.T, pattern, body)
			}
		}
	})
	return found
}

// whileConnected calls f while the daemon lists a connection from visitorAddr.
func (h *host) whileConnected(f func()) {
	conn, err := h.visitor(visitorAddr).ConnectTLS(h.Context())
	check(h.T, err)
	defer conn.Close()
	h.eventually("the connection is listed", func() bool { return len(query[[]control.Conn](h, "conns --within "+visitorAddr)) > 0 })
	f()
}

func (h *host) write(name, text string) (path string) {
	path = filepath.Join(h.Dir, name)
	check(h.T, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func (h *host) metrics() names {
	_, page := h.request("tcp", metricsAddr, http.MethodGet, "/metrics")
	return parseMetrics(page)
}

var metricLabel = regexp.MustCompile(`(\w+)="([^"]*)"`)

// parseMetrics leaves out the metrics of the Go runtime, which come and go with its versions.
func parseMetrics(page string) names {
	found := names{}
	for line := range strings.Lines(page) {
		if declared, ok := strings.CutPrefix(line, "# TYPE hv_edge_"); ok {
			name, kind, _ := strings.Cut(strings.TrimSpace(declared), " ")
			found["metric hv_edge_"+name] = "a " + kind
		} else if name, labels, ok := strings.Cut(line, "{"); ok && strings.HasPrefix(name, "hv_edge_") {
			for _, label := range metricLabel.FindAllStringSubmatch(labels, -1) {
				if found["label "+label[1]+" of "+name] = ""; label[1] != "version" {
					found["series "+name+"{"+label[0]+"}"] = ""
				}
			}
		}
	}
	return found
}

func TestMetricsComparison(t *testing.T) {
	const page = "# TYPE hv_edge_up gauge\nhv_edge_up 1\n# TYPE hv_edge_bans gauge\nhv_edge_bans{origin=\"auto\"} 2\n# TYPE go_threads gauge\n"
	lost := func(old, next string) []string {
		return parseMetrics(page).lostIn(parseMetrics(strings.ReplaceAll(page, old, next)))
	}
	wantLines(t, lost("go_threads", "go_other"))
	wantLines(t, lost("_up", "_alive"), "metric hv_edge_up is gone")
	wantLines(t, lost("up gauge", "up counter"), "metric hv_edge_up was a gauge, and is a counter")
	wantLines(t, lost("auto", "automatic"), `series hv_edge_bans{origin="auto"} is gone`)
	wantLines(t, lost("origin", "kind"), "label origin of hv_edge_bans is gone", `series hv_edge_bans{origin="auto"} is gone`)
}

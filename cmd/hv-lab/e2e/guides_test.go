package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var guideBlock = regexp.MustCompile("(?ms)^```(\\w+)\n(.*?)^```$")

// guideShell stands in for what the lab lacks: sudo, DNS and a certificate authority. An install
// only writes files under root/, with settings that contact no one.
const guideShell = `set -eo pipefail
sudo() { "$@"; }
hv-edge() {
	case " $* " in
	*" install "*) "$HV_EDGE" "${@/#main/dev}" --accept-terms=false --root root ;;
	*" uninstall "*) "$HV_EDGE" "$@" --root root ;;
	*) "$HV_EDGE" "$@" ;;
	esac
}
bin/hv-edge() { hv-edge "$@"; }
curl() { command curl --silent --show-error --noproxy '*' --insecure --connect-to ::127.0.0.1: "$@"; }
`

// guideNginx holds a guide's server block, and keeps nginx's files in the working directory.
const guideNginx = `daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
access_log off;
client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
BLOCK
}`

// follow does what a guide's blocks say, in order. Each check runs once, after the
// first line that contains its key, and is given that line's output.
func (r *rig) follow(guide string, checks map[string]func(output string)) {
	page, err := os.ReadFile("../../../docs/guides/" + guide)
	check(r.T, err)
	for _, block := range guideBlock.FindAllStringSubmatch(string(page), -1) {
		switch language, text := block[1], block[2]; language {
		case "toml":
			if strings.HasPrefix(text, "listen = ") {
				check(r.T, r.Configure(strings.Replace(text, "acme_agree_terms = true", "", 1)))
				continue
			}
			path := filepath.Join(r.Dir, "hv-edge.toml")
			settings, err := os.ReadFile(path)
			check(r.T, err)
			check(r.T, os.WriteFile(path, append(settings, "\n"+text...), 0o644))
		case "nginx":
			text = strings.Replace(guideNginx, "BLOCK", strings.Replace(text, "/var/www/html", r.Dir, 1), 1)
			check(r.T, os.WriteFile(filepath.Join(r.Dir, "nginx.conf"), []byte(text), 0o644))
			check(r.T, os.WriteFile(filepath.Join(r.Dir, "index.html"), []byte("hello"), 0o644))
			launch(r.T, r.lab.Host, "nginx", "-p", r.Dir, "-c", "nginx.conf")
			r.awaitPort(r.lab.Host, "127.0.0.1:8080")
		case "sh":
			for line := range strings.Lines(text) {
				output := r.followLine(strings.TrimSpace(line))
				for key, after := range checks {
					if strings.Contains(line, key) {
						after(output)
						delete(checks, key)
					}
				}
			}
		}
	}
	for key := range checks {
		r.Errorf("%s has no line with %q", guide, key)
	}
}

func (r *rig) followLine(line string) string {
	switch {
	case line == "make build", strings.HasPrefix(line, "sudo systemctl "), strings.HasPrefix(line, "sudo journalctl "):
		r.Logf("not run, since it acts on the real host: %s", line)
		return ""
	case strings.Contains(line, "hv-edge install"):
		check(r.T, os.Mkdir(filepath.Join(r.Dir, "root"), 0o755))
		output := r.shell(line)
		settings, err := os.ReadFile(filepath.Join(r.Dir, "root/etc/hv-edge/hv-edge.toml"))
		check(r.T, err)
		check(r.T, r.Configure(string(settings)))
		check(r.T, r.Start())
		return output
	case !regexp.MustCompile(`^(curl|sudo (bin/)?hv-edge) `).MatchString(line):
		r.Fatalf("this test cannot safely run: %s", line)
	}
	return r.shell(line)
}

func (r *rig) shell(line string) string {
	path, err := binary()
	check(r.T, err)
	var output strings.Builder
	cmd := exec.Command("bash", "-c", guideShell+line)
	cmd.Dir, cmd.Stdout, cmd.Stderr = r.Dir, &output, &output
	cmd.Env = append(os.Environ(), "HV_EDGE="+path, "HV_EDGE_STATE_DIR="+r.StateDir(), "HV_EDGE_CONFIG="+filepath.Join(r.Dir, "hv-edge.toml"))
	check(r.T, r.lab.Host.Start(cmd))
	err = cmd.Wait()
	r.Logf("$ %s\n%s", line, &output)
	check(r.T, err)
	return output.String()
}

func (r *rig) prints(pattern string) func(string) {
	return func(output string) {
		if !regexp.MustCompile(pattern).MatchString(output) {
			r.Errorf("no %q in:\n%s", pattern, output)
		}
	}
}

func TestGuideToAHashiverseServer(t *testing.T) {
	r := install(t, newLab(t), public)
	r.follow("hashiverse-server.md", map[string]func(string){
		"status":          func(string) { r.served(r.visitor("198.51.100.10")) },
		"client ping":     r.prints("^Pong from 127.0.0.1:443"),
		"identity export": func(string) { r.do("identity import " + filepath.Join(r.Dir, "hv-edge-identity")) },
	})
}

func TestGuideToAWebsite(t *testing.T) {
	r := install(t, newLab(t, "nginx", "curl"), public)
	r.follow("website.md", map[string]func(string){
		"status":                   r.prints(`Enforced by +nothing`),
		"https://www.example.org/": r.prints(`(?s) 200 .*nginx`),
		"http://example.org/":      r.prints(`(?s) 301 .*https://example.org/.* 200 `),
		"config check":             r.prints(`^\S+ is valid`),
		"mode normal":              func(string) { r.prints(`Enforced by +xdp`)(r.do("status")) },
	})
}

func TestGuideToAnAttack(t *testing.T) {
	r := started(t, "")
	r.getBanned(r.visitor("203.0.113.99"))
	neighbour, honest := r.visitor("203.0.113.5"), r.visitor("198.51.100.10")
	r.follow("attack.md", map[string]func(string){
		"status":           r.prints(`Enforced by +xdp`),
		"why":              r.prints(`^203.0.113.99 is banned`),
		"mode attack":      func(string) { r.served(neighbour) },
		"ban 203.0.113.0/": func(string) { r.dropped(neighbour); r.served(honest) },
		"unban":            func(string) { r.served(neighbour) },
	})
}

func TestGuideToAMistakenBan(t *testing.T) {
	r := started(t, "")
	visitor := r.visitor("198.51.100.66")
	r.getBanned(visitor)
	r.follow("mistaken-ban.md", map[string]func(string){
		"why":          r.prints(`(?s)^198.51.100.66 is banned.*connection flood`),
		"unban 198.":   func(string) { r.served(visitor) },
		"allow remove": func(string) { r.prints(`512 open connections`)(r.do("why 198.51.100.66")) },
	})
}

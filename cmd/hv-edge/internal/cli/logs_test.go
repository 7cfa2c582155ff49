package cli

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestLogsTestShowsWhatALogWouldCause(t *testing.T) {
	log := []byte(strings.Repeat("x", 600_000) + "\n\xff\x00\nJan  2 01:00:00 h sshd[1]: Accepted password for a from 192.0.2.8 port 1 ssh2\n")
	for i := range 5 {
		// Only the first is quick enough, and has not logged in.
		for source, minutes := range map[int]int{7: 1, 8: 1, 9: 3} {
			log = fmt.Appendf(log, "Jan  2 02:%02d:00 h sshd[%d]: Invalid user x from 192.0.2.%d port 1\n", i*minutes, i, source)
		}
	}
	path := filepath.Join(t.TempDir(), "log")
	if err := os.WriteFile(path, bytes.TrimSpace(log), 0o600); err != nil {
		t.Fatal(err)
	}
	for flags, want := range map[string]string{
		"--detector sshd":           "192.0.2.7  ban\n",
		"--detector=sshd":           "Understood 16 of 18 lines: 15 failures, 1 login and 1 ban.",
		"--detector sshd --json":    "\"line\": 3,\n    \"address\": \"192.0.2.8\",\n    \"kind\": \"success\"",
		"--detector postfix --json": "[]",
	} {
		if got := output(t, 0, "logs test "+path+" "+flags); !strings.Contains(got, want) {
			t.Errorf("%s: no %q in\n%s", flags, want, got)
		}
	}
	for _, flags := range []string{"", "--detector ssh", "--pattern (.*)"} {
		output(t, 2, "logs test "+path+" "+flags)
	}
}

func TestLogsTestTriesTheRulesOnAnAccessLog(t *testing.T) {
	const rules = `
[[rule]]
name = "exports"
paths = ["/export*"]
statuses = [200]
limit = 2
window = "1m"
action = "ban"
[[rule]]
name = "monitor"
user_agents = ["monitor"]
action = "exempt"`
	var log []byte
	for _, l := range []struct {
		source, minute         int
		request, status, agent string
	}{
		{7, 0, "GET /export", "200", "curl"}, {8, 0, "GET /export", "200", "curl"}, {7, 0, "GET /export", "200", "curl"},
		{7, 0, "GET /export", "200", "curl"}, {8, 5, "GET /export", "200", "curl"},
		{9, 5, "POST /login", "401", "monitor"}, {9, 5, "POST /login", "401", "curl"},
	} {
		log = fmt.Appendf(log, "192.0.2.%d - - [02/Jan/2020:01:%02d:00 +0000] \"%s HTTP/1.1\" %s 1 \"-\" %q\n", l.source, l.minute, l.request, l.status, l.agent)
	}
	dir := t.TempDir()
	for name, text := range map[string][]byte{"log": log, "toml": []byte(rules)} {
		if err := os.WriteFile(filepath.Join(dir, name), text, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	got := strings.Join(strings.Fields(output(t, 0, fmt.Sprintf("logs test %[1]s/log --detector access-log --config %[1]s/toml", dir))), " ")
	if want := "ADDRESS 3 failure 192.0.2.7 ban by the rule exports 7 failure 192.0.2.9 Understood 7 of 7"; !strings.Contains(got, want) {
		t.Errorf("no %q in %q", want, got)
	}
}

func TestLogsTestReadsALogAsItIsKept(t *testing.T) {
	const line = "Invalid user x from 192.0.2.7 port 1"
	var zipped strings.Builder
	zip := gzip.NewWriter(&zipped)
	if _, err := zip.Write([]byte(line)); err != nil || zip.Close() != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"auth.log.2.gz": zipped.String(), "notepad.txt": "\ufeff" + line + "\r\n",
		"journal.json": `{"__CURSOR":"s=1","_UID":"0","SYSLOG_IDENTIFIER":"sshd","MESSAGE":"` + line + `"}`,
	} {
		path := filepath.Join(t.TempDir(), name)
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := output(t, 0, "logs test --detector sshd "+path); !strings.Contains(got, "1 failure,") {
			t.Errorf("%s: %s", name, got)
		}
	}
}

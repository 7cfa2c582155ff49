package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hv-edge/hv-edge/edge/control"
)

var damages = map[string]func([]byte) []byte{
	"emptied":     func([]byte) []byte { return nil },
	"cut short":   func(b []byte) []byte { return b[:min(len(b)/2, 9000)] },
	"overwritten": func(b []byte) []byte { return append(b[:len(b)/3:len(b)/3], bytes.Repeat([]byte{0xa5}, len(b))...) },
}

// furnished is an appliance with something in every store.
func furnished(t *testing.T) *rig {
	r, ca := withAuthority(t, sixDays)
	r.startWith("backend = 'nftables'\n" + ca.settings("node.lab.example"))
	r.do("ban 198.51.100.66")
	r.do("lists import --name kept " + r.saveList("kept", "203.0.113.1\n"))
	r.do("client post hello")
	r.awaitCertificate()
	check(t, r.Stop())
	return r
}

// spoil damages files in the state directory, and returns how to check that they are left as they are, and restore them.
func (r *rig) spoil(damage func([]byte) []byte, names ...string) (restore func()) {
	r.Helper()
	sound := map[string][]byte{}
	for _, name := range names {
		path := filepath.Join(r.StateDir(), name)
		content, err := os.ReadFile(path)
		check(r.T, err)
		check(r.T, os.WriteFile(path, damage(content), 0o600))
		sound[path] = content
	}
	return func() {
		r.Helper()
		for path, content := range sound {
			if left, err := os.ReadFile(path); err != nil || !bytes.Equal(left, damage(content)) {
				r.Errorf("%s was not left alone: %v", path, err)
			}
			check(r.T, os.WriteFile(path, content, 0o600))
		}
	}
}

func (r *rig) failsToStart(words ...string) {
	r.Helper()
	err := r.Start()
	for _, want := range words {
		if err == nil || !strings.Contains(err.Error(), want) {
			r.Fatalf("starting: got %v, want a failure with %q", err, want)
		}
	}
}

func TestEveryStoreMeetsDamage(t *testing.T) {
	if testing.Short() {
		t.Skip("runs no code under the race detector")
	}
	t.Parallel()
	for name, damage := range damages {
		t.Run(name, func(t *testing.T) {
			r := furnished(t)

			// What only the operator can replace is named, and left alone. The kernel drops meanwhile.
			r.do("cleanup")
			restore := r.spoil(damage, "dev/identity")
			r.failsToStart("dev/identity")
			r.dropped(r.visitor("198.51.100.66"))
			restore()
			// An empty post store is a new one.
			if name != "emptied" {
				restore = r.spoil(damage, "dev/store.db")
				r.failsToStart("dev/store.db", "move the file away")
				restore()
			}

			r.spoil(damage, "bans.db", "lists/kept.list", "acme/account.json", "acme/certificate.json", "self-signed.pem", "kernel-in-use",
				"dev/replay", "dev/ranks", "client/pace", "client/dev/peers", "client/dev/ranks")
			check(t, r.Start())
			r.awaitProblem("the ban store could not be read whole")
			r.awaitProblem("the stored list kept was unreadable")
			r.awaitCertificate()
			if aside, _ := filepath.Glob(r.StateDir() + "/*/*.damaged*"); len(aside) != 3 {
				t.Errorf("set aside in folders: %q", aside)
			}
			r.do("ban 198.51.100.67")
			restore = r.spoil(damage, "client/dev/key")
			r.refuses("client post again", "client/dev/key")
			restore()
			r.do("client post again")
			if posts := query[nodeStatus](r, "status").Node.Store.Posts; posts != 2 {
				t.Errorf("%d posts", posts)
			}

			r.Kill()
			check(t, r.Start())
			if status := r.report(); !status.Healthy || strings.Contains(r.Log(), "damaged") || !query[control.Why](r, "why 198.51.100.67").Banned {
				t.Errorf("after the next start: %+v", status)
			}
		})
	}
}

func TestStoresCutWhileInUseLeaveTheHostGuarded(t *testing.T) {
	r := started(t, "")
	author := r.visitor("198.51.100.10")
	for _, name := range []string{"bans.db", "dev/store.db"} {
		check(t, os.Truncate(filepath.Join(r.StateDir(), name), 0))
	}
	for range 2 {
		r.refuses("ban 198.51.100.66", "in force but not saved")
		if _, err := post(t.Context(), author); err == nil {
			t.Error("a post was acknowledged")
		}
	}
	r.dropped(r.visitor("198.51.100.66"))
	r.served(author)
	r.awaitProblem("not saved")
	r.awaitProblem("node: ")
	if err := r.Stop(); err == nil || !strings.Contains(r.Log(), "not saved") {
		t.Errorf("stopping: %v", err)
	}
}

func TestBansOutliveTheDeletionOfTheirStore(t *testing.T) {
	r := started(t, "")
	path := filepath.Join(r.StateDir(), "bans.db")
	r.do("ban 198.51.100.66")
	check(t, os.Remove(path))
	r.eventually("it is written again", func() bool { _, err := os.Stat(path); return err == nil })
	check(t, os.Remove(path))
	r.do("ban 198.51.100.67")
	r.Kill()
	r.do("cleanup")
	check(t, r.Start())
	r.dropped(r.visitor("198.51.100.66"))
	r.dropped(r.visitor("198.51.100.67"))
}

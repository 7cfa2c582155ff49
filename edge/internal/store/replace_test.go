package store

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAFileThatIsTakenAwayIsWrittenAgain(t *testing.T) {
	for name, takeAway := range map[string]func(path string) error{
		"deleted":           os.Remove,
		"moved":             func(path string) error { return os.Rename(path, path+".old") },
		"directory deleted": func(path string) error { return os.RemoveAll(filepath.Dir(path)) },
		"replaced": func(path string) error {
			check(t, os.Remove(path))
			return os.WriteFile(path, []byte("a backup"), 0o600)
		},
	} {
		for when, notice := range map[string]func(*Store) error{
			"idle":   (*Store).Keep,
			"saving": func(s *Store) error { return s.SaveAllowed(now, sample.Allowed, nil) },
		} {
			t.Run(name+", "+when, func(t *testing.T) {
				path, _ := writeSample(t)
				s, _, err := Open(path, now, Boot{})
				check(t, err)
				rewrites := 0
				s.OnRewrite = func(string) { rewrites++ }
				check(t, takeAway(path))
				check(t, notice(s))
				check(t, notice(s))
				check(t, s.Close())
				holdsSample(t, path)
				if aside, _ := os.ReadFile(path + ".replaced"); rewrites != 1 || (string(aside) == "a backup") != (name == "replaced") {
					t.Errorf("%d rewrites, and %q set aside", rewrites, aside)
				}
			})
		}
	}
}

func TestNothingCountsAsSavedWhileTheFileCannotBeWrittenAgain(t *testing.T) {
	path, _ := writeSample(t)
	s, _, err := Open(path, now, Boot{})
	check(t, err)
	check(t, os.Remove(path))
	check(t, os.MkdirAll(path+".new/in-the-way", 0o700))
	if err := s.SaveAllowed(now, sample.Allowed, nil); err == nil || !strings.Contains(err.Error(), "cannot be written again") {
		t.Errorf("saving gave %v", err)
	}
	check(t, os.RemoveAll(path+".new"))
	check(t, s.Keep())
	check(t, s.Close())
	holdsSample(t, path)
}

package logs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// rig follows a log one step at a time. A restart keeps only the position.
type rig struct {
	*testing.T
	path     string
	now      time.Time
	files    *Files
	position Position
	lines    []string
}

func (r *rig) Trouble(error) {}

func (r *rig) Lines(lines []byte, after Position) Position {
	r.lines, r.position = append(r.lines, strings.Fields(strings.ReplaceAll(string(lines), "\x00", ""))...), after
	return after
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) open() {
	r.files = OpenFiles(r.now, r.path, r.position)
	r.position = r.files.Position()
	r.Cleanup(r.files.Close)
}

func (r *rig) write(suffix, text string) {
	file, err := os.OpenFile(r.path+suffix, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	r.must(err)
	_, err = file.WriteString(text)
	r.must(errors.Join(err, file.Close()))
}

func (r *rig) read() error { r.lines = nil; return r.files.read(r.Context(), r.now, r) }

// eitherWay runs steps with the follower running throughout, and again with a restart before each read.
func eitherWay(t *testing.T, steps func(r *rig, expect func(lines string))) {
	for name, restart := range map[string]bool{"running": false, "restarted": true} {
		t.Run(name, func(t *testing.T) {
			r := &rig{T: t, path: filepath.Join(t.TempDir(), "log"), now: time.Now()}
			steps(r, func(want string) {
				t.Helper()
				if restart {
					r.open()
				}
				r.must(r.read())
				if slices.Sort(r.lines); strings.Join(r.lines, " ") != want {
					t.Fatalf("read %.200q, want %q", r.lines, want)
				}
			})
		})
	}
}

func TestEachLineIsReadOnceThroughRotation(t *testing.T) {
	eitherWay(t, func(r *rig, expect func(string)) {
		r.write("", "old\n")
		r.open()
		r.write("", "a\nhal")
		expect("a")
		expect("")
		r.write("", "f\n")
		r.must(os.Rename(r.path, r.path+".1"))
		r.write("", "b\n")
		expect("b half")
		r.write(".1", "late\n")
		expect("late")

		r.write("", "copied\n")
		text, err := os.ReadFile(r.path)
		r.must(errors.Join(err, os.WriteFile(r.path+"-20300102", text, 0o600), os.Truncate(r.path, 0)))
		r.write("", "longer-than-before\n")
		expect("copied longer-than-before")

		r.must(os.Truncate(r.path, 0))
		r.write("", "c\n")
		expect("c")
		r.must(os.Remove(r.path))
		r.write("", "d\n")
		expect("d")
	})
}

func TestALogThatAppearsLateIsReadFromItsStart(t *testing.T) {
	eitherWay(t, func(r *rig, expect func(string)) {
		r.open()
		if err := r.read(); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("got %v", err)
		}
		r.write("", "a\n")
		expect("a")
	})
}

func TestOverlongLinesAndHolesCostNoOtherLine(t *testing.T) {
	eitherWay(t, func(r *rig, expect func(string)) {
		r.open()
		r.write("", "a\n"+strings.Repeat("x", 2*ChunkBytes+5))
		expect("a")
		r.write("", "still-the-long-one\nb\n")
		expect("b")
		r.must(errors.Join(os.Truncate(r.path, 0), os.Truncate(r.path, 3*ChunkBytes+5)))
		r.write("", "c\n")
		expect("c")
	})
}

func TestAPatternFollowsEachMatchAndLetsRotatedFilesGo(t *testing.T) {
	r := &rig{T: t, path: filepath.Join(t.TempDir(), "site"), now: time.Now()}
	r.files = OpenFiles(r.now, r.path+"*.log", Position{})
	defer r.files.Close()
	r.write("1.log", "a\n")
	r.write("2.log", "b\n")
	r.must(r.read())
	if len(r.lines) != 2 {
		t.Errorf("read %q", r.lines)
	}
	r.must(os.Remove(r.path + "1.log"))
	r.now = r.now.Add(2 * linger)
	if r.must(r.read()); len(r.files.tails) != 1 {
		t.Errorf("%d files are open", len(r.files.tails))
	}
}

func TestAPatternThatMatchesRotatedCopiesReadsNoLineTwice(t *testing.T) {
	r := &rig{T: t, path: filepath.Join(t.TempDir(), "log"), now: time.Now()}
	r.write(".2", "ancient\n")
	r.write("", "old\n")
	r.files = OpenFiles(r.now, r.path+"*", Position{})
	defer r.files.Close()
	r.write("", "a\n")
	r.write(".1", "old\na\n")
	r.write("-other", "b\n")
	r.must(os.Truncate(r.path, 0))
	if r.must(r.read()); !slices.Equal(slices.Sorted(slices.Values(r.lines)), []string{"a", "b"}) {
		t.Errorf("after a copy, read %q", r.lines)
	}
	r.must(os.Rename(r.path, r.path+"-20300102"))
	if r.must(r.read()); len(r.lines) > 0 {
		t.Errorf("while the log is missing, read %q", r.lines)
	}
}

package e2e

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/kernel/nettest"
)

var stepClock = flag.Bool("step-clock", false, "run the test that needs hv-edge and the standard library compiled afresh")

// followClock is added to package main.
const followClock = `package main

import (
	"os"
	"time"
)

func init() {
	// The worker cannot open it once it is confined.
	file, _ := os.Open(os.Getenv("HV_LAB_CLOCK"))
	read := func() {
		text := make([]byte, 64)
		n, _ := file.ReadAt(text, 0)
		if step, err := time.ParseDuration(string(text[:n])); err == nil {
			time.Step.Store(int64(step.Seconds()))
		}
	}
	read()
	go func() {
		for range time.Tick(10 * time.Millisecond) {
			read()
		}
	}()
}
`

// steppableBinary builds an hv-edge whose wall clock is off by the duration in the file $HV_LAB_CLOCK.
// No namespace gives a process a wall clock of its own, so time.Now is compiled with that offset.
func steppableBinary(t *testing.T) string {
	const reading = "sec, nsec, mono := runtimeNow()\n"
	goroot, err := exec.Command("go", "env", "GOROOT").Output()
	check(t, err)
	timeDir := filepath.Join(strings.TrimSpace(string(goroot)), "src", "time")
	source, err := os.ReadFile(filepath.Join(timeDir, "time.go"))
	if check(t, err); strings.Count(string(source), reading) != 1 {
		t.Fatalf("time.Now no longer has the line %q", reading)
	}
	mainDir, err := filepath.Abs("../../hv-edge")
	check(t, err)

	dir, replace := t.TempDir(), map[string]string{}
	for path, text := range map[string]string{
		filepath.Join(timeDir, "time.go"):  strings.Replace(string(source), reading, reading+"sec += Step.Load()\n", 1),
		filepath.Join(timeDir, "step.go"):  "package time\n\nimport \"sync/atomic\"\n\nvar Step atomic.Int64\n",
		filepath.Join(mainDir, "clock.go"): followClock,
	} {
		replace[path] = filepath.Join(dir, filepath.Base(path))
		check(t, os.WriteFile(replace[path], []byte(text), 0o644))
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": replace})
	check(t, err)
	check(t, os.WriteFile(filepath.Join(dir, "overlay"), overlay, 0o644))
	build := exec.Command("go", "build", "-overlay", filepath.Join(dir, "overlay"), "-o", dir, mainDir)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("go build: %v: %s", err, output)
	}
	return filepath.Join(dir, "hv-edge")
}

func TestTheClockSteppedAYearEachWay(t *testing.T) {
	const year = 365 * 24 * time.Hour
	if !*stepClock {
		t.Skip("needs -step-clock, as in make test-long")
	}
	nettest.Require(t)
	path := steppableBinary(t)
	for name, step := range map[string]time.Duration{"forward": year, "back": -year} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := install(t, labFor(t, path), public)
			clock := filepath.Join(r.Dir, "clock")
			r.Env = []string{"HV_LAB_CLOCK=" + clock}
			setClock := func(to time.Duration) { check(t, os.WriteFile(clock, []byte(to.String()), 0o644)) }
			setClock(0)
			check(t, r.Start())
			honest, manual, flooder := r.visitor("198.51.100.10"), r.visitor("198.51.100.66"), r.visitor("2001:db8:7::1")
			spared, brief := r.visitor("203.0.113.9"), r.visitor("198.51.100.67")
			receipt, err := post(t.Context(), honest)
			check(t, err)
			r.do("allow add 203.0.113.9 --for 1h")
			r.do("ban 198.51.100.66 203.0.113.0/24 --for 1h")
			r.getBanned(flooder)

			holds := func(offset time.Duration) {
				t.Helper()
				for addr, term := range map[string]time.Duration{"198.51.100.66": time.Hour, "2001:db8:7::1": time.Minute} {
					why := query[control.Why](r, "why "+addr)
					if !why.Banned {
						t.Fatalf("%s is no longer banned", addr)
					}
					if left := time.Until(*why.Bans[0].Expires) - offset; left > term || left < term-time.Minute {
						t.Errorf("the ban on %s has %v left", addr, left)
					}
				}
				r.dropped(manual)
				r.dropped(flooder)
				conn, err := spared.ConnectTLS(t.Context())
				check(t, err)
				conn.Close()
			}
			restart := func() {
				r.Kill()
				r.do("cleanup")
				check(t, r.Start())
			}

			r.do("ban 198.51.100.67 --for 3s")
			open := familyRig{rig: r}.session(honest, "")
			setClock(step)
			r.eventually("the step is logged", func() bool { return strings.Contains(r.Log(), "the clock was stepped") })
			familyRig{rig: r}.answers(wholeRequest, open)
			holds(step)
			r.eventually("a short ban ends on time", func() bool { return !query[control.Why](r, "why 198.51.100.67").Banned })
			// Callers whose clocks are right are refused, but not blamed.
			for range 5 {
				if honest.Ping(t.Context()) == nil {
					t.Error("work a year off was accepted")
				}
			}
			familyRig{rig: r}.unscored(honest)
			restart()
			holds(step)
			// This leaves dates in the node's and the client's files. Set back, the node predates its own identity.
			if step > 0 {
				r.do("client post meanwhile")
			} else {
				r.refuses("client ping", "dated in the future")
			}

			setClock(0)
			// Having forgotten the work of the 10 s in which the clock left, it refuses the rest of them.
			r.eventually("the node serves again", func() bool {
				time.Sleep(250 * time.Millisecond) // within the rate of attempts
				return honest.Ping(t.Context()) == nil
			})
			holds(0)
			r.serves(honest, receipt)
			r.do("client post afterwards")

			r.Kill()
			setClock(step)
			restart()
			holds(step)
			r.Kill()
			setClock(0)
			restart()
			holds(0)
			r.served(brief)
			r.serves(honest, receipt)
			if status := r.report(); !status.Healthy {
				t.Errorf("problems: %q", status.Problems)
			}
		})
	}
}

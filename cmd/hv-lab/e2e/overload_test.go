package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/edge/control"
)

func TestStalledHandshakesGiveWayWhenTheHostIsFull(t *testing.T) {
	for _, name := range []string{"ipv4", "ipv6"} {
		t.Run(name, func(t *testing.T) {
			s := familyRig{started(t, "[host]\nconnections = 4\nreserve = 0\n[limits]\ntighten = false"), name == "ipv6"}
			staller, newcomer := s.at(1, 1), s.at(2, 1)
			for range 4 {
				s.open(staller, lab.Port)
			}
			s.until("the newcomer is served", func() bool { return newcomer.Ping(t.Context()) == nil })
			if s.times(staller, "closed", "idle or stalled while the host is full") != 1 || s.times(staller, "closed", "timed out") > 0 {
				t.Errorf("on record: %+v", s.why(staller).Recent)
			}
		})
	}
}

func TestALorisThatLeavesJustInTimeIsScored(t *testing.T) {
	const timeout = 10 * time.Second
	r := started(t, fmt.Sprintf("[limits]\nheader_timeout = %[1]q\nhandshake_timeout = %[1]q\nlenient = false", timeout))
	r.inBothFamilies(func(s familyRig) {
		loris, hasty := s.at(1, 1), s.at(1, 2)
		s.session(hasty, unfinishedHeaders).Close()
		midRecord := s.open(loris, lab.Port)
		check(s.T, tlsOver(midRecord).Handshake())
		_, err := io.WriteString(midRecord, "\x17\x03\x03\x10\x00partial")
		check(s.T, err)
		stalled := []net.Conn{midRecord, s.open(loris, lab.Port), s.session(loris, unfinishedHeaders)}
		s.holds(loris, len(stalled))
		time.Sleep(timeout * 55 / 100) // the stall itself, which must last over half of the timeout
		for _, conn := range stalled {
			conn.Close()
		}
		s.until("it is banned", func() bool { return s.why(loris).Banned })
		if s.times(loris, "scored", "stalled, then left") != 3 {
			s.Errorf("on record: %+v", s.why(loris).Recent)
		}
		s.holds(hasty, 0)
		s.unscored(hasty)
	})
}

func TestStoppingTheDaemonScoresNoOne(t *testing.T) {
	const timeout, retries = 5 * time.Second, 15
	r := started(t, fmt.Sprintf("[limits]\nheader_timeout = %[1]q\nhandshake_timeout = %[1]q\nattempts_per_source = 20\nlenient = false", timeout))
	var finishing, stalling []net.Conn
	r.inEachFamily(func(s familyRig) {
		v := s.at(1, 1)
		finishing = append(finishing, s.session(v, "OPTIONS / HTTP/1.1\r\n"))
		stalling = append(stalling, s.session(v, unfinishedHeaders), s.open(v, lab.Port))
	})
	r.eventually("the connections are admitted", func() bool { return r.total("admitted") == 6 })
	worker := r.WorkerPID()
	check(t, errors.Join(syscall.Kill(r.PID(), syscall.SIGSTOP), syscall.Kill(worker, syscall.SIGSTOP)))
	var pause sync.WaitGroup
	pause.Go(func() {
		if _, err := r.Appliance.Run("status"); err == nil || !strings.Contains(err.Error(), "stopped or stuck") {
			t.Errorf("status of a stopped daemon: %v", err)
		}
	})
	// A client that gets no answer gives up and tries again, well within its rate. The pause outlasts the timeout.
	for range retries {
		r.inEachFamily(func(s familyRig) { s.open(s.at(1, 2), lab.Port).Close() })
		time.Sleep(timeout / (retries - 2))
	}
	pause.Wait()
	resumed := time.Now()
	check(t, errors.Join(syscall.Kill(worker, syscall.SIGCONT), syscall.Kill(r.PID(), syscall.SIGCONT)))

	r.eventually("the queued connections are admitted", func() bool { return r.total("admitted") == 6+2*retries })
	familyRig{rig: r}.answers("Host: lab\r\n\r\n", finishing...)
	for _, conn := range stalling {
		familyRig{rig: r}.isCut(conn)
		if waited := time.Since(resumed); waited < timeout/2 {
			t.Errorf("a stalled connection was cut %v after the pause, and should get its whole timeout again", waited)
		}
	}
	r.inBothFamilies(func(s familyRig) {
		s.holds(s.at(1, 2), 0)
		s.unscored(s.at(1, 1))
		s.unscored(s.at(1, 2))
	})
}

func TestAFullDiskLosesNoBan(t *testing.T) {
	const backlog = 3000
	r := install(t, newLab(t), public)
	state := filepath.Join(r.Dir, "state")
	check(t, os.Mkdir(state, 0o700))
	check(t, unix.Mount("tmpfs", state, "tmpfs", 0, "size=16m,mode=0700"))
	check(t, r.Start())
	var many []string
	r.inEachFamily(func(s familyRig) {
		r.do("ban " + s.addr(1, 1).String())
		r.do("ban " + s.addr(1, 2).String())
		for i := range backlog / 2 {
			many = append(many, s.addr(10+i/250, 1+i%250).String())
		}
	})
	filler := filepath.Join(state, "filler")
	fill := func() {
		if err := os.WriteFile(filler, make([]byte, 16<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("filling the disk: %v", err)
		}
		r.refuses("ban "+strings.Join(many, " "), "in force but not saved")
	}
	restart := func(want int) {
		r.Kill()
		check(t, os.RemoveAll(filler))
		check(t, r.Start())
		if got := len(query[[]control.Ban](r, "bans")); got != want {
			t.Fatalf("%d bans after kill -9, want %d", got, want)
		}
	}

	fill()
	r.inBothFamilies(func(s familyRig) {
		s.dropped(s.at(10, 1))
		s.do("unban " + s.addr(1, 1).String())
	})
	if status := query[control.Status](r, "status"); status.Healthy || !strings.Contains(fmt.Sprint(status.Problems), "not saved") {
		t.Errorf("problems: %q", status.Problems)
	}
	restart(2)

	fill()
	check(t, os.Remove(filler))
	familyRig{rig: r}.until("the backlog is saved", func() bool { return query[control.Status](r, "status").Healthy })
	restart(2 + backlog)
}

func TestAnUnprivilegedRunReportsLeftoverKernelBans(t *testing.T) {
	const leftovers = "may still be in the kernel"
	r := started(t, "")
	r.inEachFamily(func(s familyRig) { r.do("ban " + s.addr(1, 1).String()) })
	check(t, r.Stop())
	user := &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}, AmbientCaps: []uintptr{unix.CAP_NET_BIND_SERVICE}}
	check(t, filepath.WalkDir(r.Dir, func(path string, _ os.DirEntry, err error) error {
		return errors.Join(err, os.Chown(path, nobody, nobody))
	}))
	startAsUser := func() (reported bool) {
		r.As = user
		check(t, r.Start())
		return slices.ContainsFunc(query[control.Status](r, "status").Problems, func(p string) bool { return strings.Contains(p, leftovers) })
	}

	if !startAsUser() {
		t.Error("status does not mention them")
	}
	r.inBothFamilies(func(s familyRig) {
		s.refuses("unban "+s.addr(1, 1).String(), leftovers)
		s.dropped(s.at(1, 1))
	})
	check(t, r.Stop())
	r.As = nil
	r.do("cleanup")
	if startAsUser() {
		t.Error("status mentions them after cleanup")
	}
	r.inBothFamilies(func(s familyRig) { s.served(s.at(1, 1)) })
}

package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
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
			s := scene{started(t, "[host]\nconnections = 4\nreserve = 0\n[limits]\ntighten = false"), name == "ipv6"}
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
	r := started(t, "[limits]\nheader_timeout = \"4s\"\nhandshake_timeout = \"4s\"")
	r.inBothFamilies(func(s scene) {
		loris, hasty := s.at(1, 1), s.at(1, 2)
		s.session(hasty, unfinishedHeaders).Close()
		midRecord := s.open(loris, lab.Port)
		check(s.T, tlsOver(midRecord).Handshake())
		_, err := io.WriteString(midRecord, "\x17\x03\x03\x10\x00partial")
		check(s.T, err)
		stalled := []net.Conn{midRecord, s.open(loris, lab.Port), s.session(loris, unfinishedHeaders)}
		time.Sleep(2500 * time.Millisecond)
		for _, conn := range stalled {
			conn.Close()
		}
		s.until("it is banned", func() bool { return s.why(loris).Banned })
		if s.times(loris, "scored", "stalled, then left") != 3 {
			s.Errorf("on record: %+v", s.why(loris).Recent)
		}
		s.unscored(hasty)
	})
}

func TestStoppingTheDaemonScoresNoOne(t *testing.T) {
	r := started(t, "[limits]\nheader_timeout = \"2s\"\nhandshake_timeout = \"2s\"\nattempts_per_source = 20")
	var finishing, stalling []net.Conn
	r.inEachFamily(func(s scene) {
		v := s.at(1, 1)
		finishing = append(finishing, s.session(v, "OPTIONS / HTTP/1.1\r\n"))
		stalling = append(stalling, s.session(v, unfinishedHeaders), s.open(v, lab.Port))
	})
	time.Sleep(300 * time.Millisecond)
	check(t, syscall.Kill(r.PID(), syscall.SIGSTOP))
	// A client that gets no answer gives up and tries again, well within its rate.
	for range 15 {
		r.inEachFamily(func(s scene) { s.open(s.at(1, 2), lab.Port).Close() })
		time.Sleep(200 * time.Millisecond)
	}
	check(t, syscall.Kill(r.PID(), syscall.SIGCONT))

	time.Sleep(400 * time.Millisecond)
	for _, conn := range finishing {
		_, _ = io.WriteString(conn, "Host: lab\r\n\r\n")
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		check(t, err)
		response.Body.Close()
	}
	for _, conn := range stalling {
		scene{rig: r}.isCut(conn)
	}
	r.inBothFamilies(func(s scene) {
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
	r.inEachFamily(func(s scene) {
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
	r.inBothFamilies(func(s scene) {
		s.dropped(s.at(10, 1))
		s.do("unban " + s.addr(1, 1).String())
	})
	if status := query[control.Status](r, "status"); status.Healthy || !strings.Contains(fmt.Sprint(status.Problems), "not saved") {
		t.Errorf("problems: %q", status.Problems)
	}
	restart(2)

	fill()
	check(t, os.Remove(filler))
	scene{rig: r}.until("the backlog is saved", func() bool { return query[control.Status](r, "status").Healthy })
	restart(2 + backlog)
}

func TestAnUnprivilegedRunOwnsUpToLeftoverKernelBans(t *testing.T) {
	const leftovers = "may still be in the kernel"
	r := started(t, "")
	r.inEachFamily(func(s scene) { r.do("ban " + s.addr(1, 1).String()) })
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
	r.inBothFamilies(func(s scene) {
		s.refuses("unban "+s.addr(1, 1).String(), leftovers)
		s.dropped(s.at(1, 1))
	})
	check(t, r.Stop())
	r.As = nil
	r.do("cleanup")
	if startAsUser() {
		t.Error("status mentions them after cleanup")
	}
	r.inBothFamilies(func(s scene) { s.served(s.at(1, 1)) })
}

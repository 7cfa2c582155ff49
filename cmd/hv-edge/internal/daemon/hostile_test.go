package daemon

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode"

	"github.com/cilium/ebpf"
	seccomp "github.com/elastic/go-seccomp-bpf"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/backup"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/edge"
	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/kernel/nettest"
)

// The test binary also plays the daemon, and its worker. The variables say where, and how.
const dirVariable, kindVariable = "HV_TEST_DAEMON_DIR", "HV_TEST_DAEMON_KIND"

func TestMain(m *testing.M) {
	switch dir := os.Getenv(dirVariable); {
	case dir == "":
		nettest.Main(m)
	case os.Args[1] == WorkerCommand:
		fmt.Fprintln(os.Stderr, runHostileWorker(dir))
	default:
		fmt.Fprintln(os.Stderr, runDaemon(dir))
	}
}

func runDaemon(dir string) error {
	if os.Getenv(kindVariable) == "old kernel" {
		absent := seccomp.SyscallGroup{Names: []string{"landlock_create_ruleset", "seccomp"}, Action: seccomp.ActionErrno | seccomp.Action(unix.ENOSYS)}
		policy := seccomp.Policy{DefaultAction: seccomp.ActionAllow, Syscalls: []seccomp.SyscallGroup{absent}}
		if err := seccomp.LoadFilter(seccomp.Filter{NoNewPrivs: true, Flag: seccomp.FilterFlagTSync, Policy: policy}); err != nil {
			return err
		}
	}
	return Run(context.Background(), Options{
		StateDir: filepath.Join(dir, "state"), Logs: os.Stderr, Ready: func(Status) { fmt.Println("ready") },
		Load: func() (*config.Config, error) { return config.Load(filepath.Join(dir, "hv-edge.toml")) },
	})
}

// attacks are harmless where they succeed.
func attacks(dir string) map[string]func() error {
	enforcer, store := os.Getppid(), filepath.Join(dir, "state", "bans.db")
	open := func(path string, flags int) func() error {
		return func() error { _, err := unix.Open(path, flags, 0o600); return err }
	}
	newSocket := func(family, kind, protocol int) func() error {
		return func() error { _, err := unix.Socket(family, kind, protocol); return err }
	}
	return map[string]func() error{
		"reach nftables":      newSocket(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_NETFILTER),
		"send raw packets":    newSocket(unix.AF_PACKET, unix.SOCK_RAW, 0),
		"send to a local log": newSocket(unix.AF_UNIX, unix.SOCK_DGRAM, 0),
		"make a BPF map": func() error {
			_, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 4, MaxEntries: 1})
			return err
		},
		"open the pins":         open(filepath.Join(dir, "pins"), unix.O_RDONLY),
		"read the store":        open(store, unix.O_RDONLY),
		"write the store":       open(store, unix.O_WRONLY),
		"read the settings":     open(filepath.Join(dir, "hv-edge.toml"), unix.O_RDONLY),
		"read the accounts":     open("/etc/passwd", unix.O_RDONLY),
		"plant a list":          open(filepath.Join(dir, "state", "planted"), unix.O_WRONLY|unix.O_CREAT),
		"empty a file":          open(filepath.Join(dir, "pins", "map"), unix.O_ACCMODE|unix.O_TRUNC),
		"link to the store":     func() error { return os.Link(store, filepath.Join(dir, "state", "acme", "hard")) },
		"point at the store":    func() error { return os.Symlink(store, filepath.Join(dir, "state", "acme", "soft")) },
		"change a mode":         func() error { return os.Chmod(store, 0o600) },
		"read enforcer memory":  open(fmt.Sprintf("/proc/%d/mem", enforcer), unix.O_RDONLY),
		"list its descriptors":  open(fmt.Sprintf("/proc/%d/fd", enforcer), unix.O_RDONLY),
		"trace the enforcer":    func() error { return onEndingThread(func() error { return unix.PtraceSeize(enforcer) }) },
		"signal the enforcer":   func() error { return unix.Kill(enforcer, unix.SIGWINCH) },
		"signal its thread":     func() error { return unix.Tgkill(enforcer, enforcer, unix.SIGWINCH) },
		"aim I/O signals at it": func() error { _, err := unix.FcntlInt(0, unix.F_SETOWN, enforcer); return err },
		"read its limits":       func() error { return unix.Prlimit(enforcer, unix.RLIMIT_NOFILE, nil, new(unix.Rlimit)) },
		"outlive it":            func() error { return unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0) },
		"run a program":         func() error { _, err := syscall.ForkExec("/bin/true", []string{"true"}, nil); return err },
		"listen on a port":      func() error { _, err := net.Listen("tcp", "127.0.0.1:0"); return err },
		"use the control socket": func() error {
			_, err := socket.Post[control.Mode](context.Background(), filepath.Join(dir, "state"), control.RouteSetMode, control.ModeRequest{Mode: control.Observe})
			return err
		},
	}
}

// onEndingThread lets go of whatever do has traced.
func onEndingThread(do func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		result <- do()
	}()
	return <-result
}

// runHostileWorker starts as a worker does. Once it is asked for its peers, it attacks, and answers with what succeeded.
func runHostileWorker(dir string) (err error) {
	w := new(worker)
	if err := json.NewDecoder(os.Stdin).Decode(&w.assignment); err != nil {
		return err
	}
	if w.config, err = w.Source.Load(); err == nil && os.Getenv(kindVariable) != "unconfined" {
		err = w.confine()
	}
	if err == nil {
		w.edge, err = edge.OpenWorker(linkFD, slog.New(slog.DiscardHandler))
	}
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	fmt.Fprintln(os.Stderr, "\x1b[2J\u009bthe worker's words")
	mux.Handle(routeWorkerStatus, jsonHandler(func() workerStatus {
		return workerStatus{Missing: w.missing, StorePath: filepath.Join(w.StateDir, "bans.db")}
	}))
	mux.Handle(routeSnapshot, jsonHandler(func() string { return "forged" }))
	_, setMode, _ := strings.Cut(control.RouteSetMode, " ")
	mux.Handle(RouteDrain, http.RedirectHandler(setMode, http.StatusTemporaryRedirect))
	mux.Handle(RoutePeers, jsonHandler(func() (succeeded []string) {
		for name, attack := range attacks(dir) {
			if attack() == nil {
				succeeded = append(succeeded, name)
			}
		}
		return succeeded
	}))
	go func() { _ = (&http.Server{Handler: mux, ReadTimeout: time.Minute}).Serve(privateListener{w.edge}) }()
	w.edge.Serve(context.Background(), http.NotFoundHandler(), func() {})
	return nil
}

// startDaemon returns its state directory. The upstream is a Unix socket, which gives a worker the most room, or else the node.
func startDaemon(t *testing.T, kind string, log io.Writer) string {
	nettest.Require(t)
	dir := t.TempDir()
	settings := fmt.Sprintf("listen = '127.0.0.1:0'\nmetrics = ''\nupstream = 'unix:%s/site.sock'\npin_dir = '%[1]s/pins'\n", dir)
	if kind == "node" {
		settings = strings.Replace(settings, "upstream", "#", 1)
	}
	daemon := exec.Command(os.Args[0], "run")
	daemon.Env, daemon.Stderr = append(os.Environ(), dirVariable+"="+dir, kindVariable+"="+kind), log
	ready, err := daemon.StdoutPipe()
	if err := errors.Join(
		err, os.WriteFile(filepath.Join(dir, "hv-edge.toml"), []byte(settings), 0o600),
		os.Mkdir(filepath.Join(dir, "pins"), 0o700), os.WriteFile(filepath.Join(dir, "pins", "map"), nil, 0o600), daemon.Start(),
	); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = daemon.Process.Kill(), daemon.Wait() })
	if _, err := bufio.NewReader(ready).ReadString('\n'); errors.Is(err, io.EOF) {
		t.Fatal("the daemon did not start")
	}
	return filepath.Join(dir, "state")
}

func TestAHostileWorkerCanDoNothingToTheHost(t *testing.T) {
	attack := func(kind string) (succeeded []string, status Status) {
		state := startDaemon(t, kind, t.Output())
		succeeded, attackErr := socket.Get[[]string](t.Context(), state, RoutePeers, nil)
		status, err := GetStatus(t.Context(), state)
		if err := errors.Join(attackErr, err); err != nil || status.Mode.Name != control.Normal {
			t.Fatalf("%s: mode %s: %v", kind, status.Mode.Name, err)
		}
		return succeeded, status
	}
	succeeded, status := attack("confined")
	if len(status.Unconfined) > 0 {
		nettest.SkipOn(t, fmt.Errorf("this kernel lacks %v", status.Unconfined))
	}
	if len(succeeded) > 0 {
		t.Errorf("a confined worker can: %s", strings.Join(succeeded, ", "))
	}
	// Each attack is a real one: without the sandbox, all but one work.
	succeeded, _ = attack("unconfined")
	for name := range attacks("") {
		if worked := slices.Contains(succeeded, name); worked == (name == "use the control socket") {
			t.Errorf("without a sandbox, %q succeeds: %v", name, worked)
		}
	}
}

func TestAHostileWorkerCannotActThroughTheOperator(t *testing.T) {
	logged, log, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer logged.Close()
	defer log.Close()
	state := startDaemon(t, "node", log)

	for lines := bufio.NewScanner(logged); lines.Scan() && !strings.HasSuffix(lines.Text(), "\ufffd[2J\ufffdthe worker's words"); {
		if strings.ContainsFunc(lines.Text(), unicode.IsControl) {
			t.Errorf("the log has %q", lines.Text())
			break
		}
	}

	_, refusal := socket.Post[control.Mode](t.Context(), state, RouteDrain, control.ModeRequest{Mode: control.Observe})
	if status, err := GetStatus(t.Context(), state); refusal == nil || status.Mode.Name != control.Normal {
		t.Errorf("after a redirect, the mode is %s: %v", status.Mode.Name, err)
	}

	archive, err := socket.Download(t.Context(), state, RouteBackup)
	if err != nil {
		t.Fatal(err)
	}
	defer archive.Close()
	restored := t.TempDir()
	_, restoreErr := backup.Restore(archive, restored)
	if store, err := os.ReadFile(filepath.Join(restored, "bans.db")); errors.Join(restoreErr, err) != nil || strings.Contains(string(store), "forged") {
		t.Errorf("the backup's ban store is %.20q: %v", store, errors.Join(restoreErr, err))
	}
}

func TestAKernelWithoutTheSandboxIsNamed(t *testing.T) {
	status, err := GetStatus(t.Context(), startDaemon(t, "old kernel", t.Output()))
	if notes := strings.Join(status.Notes, "\n"); err != nil || !status.Healthy || !strings.Contains(notes, "without Landlock") || !strings.Contains(notes, "without seccomp") {
		t.Errorf("%+v: %v", status, err)
	}
}

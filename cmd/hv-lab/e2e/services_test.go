package e2e

import (
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/kernel/nettest"
)

// withService installs an appliance with one service, whose log is in the lab's directory. It is not started.
func withService(t *testing.T, top string, port int, keys string, programs ...string) (r *rig, log string) {
	l := newLab(t, programs...)
	log = filepath.Join(l.Dir, "server.log")
	return install(t, l, fmt.Sprintf("%s\n[watch]\nevery = '100ms'\n[[service]]\nname = 'app'\nports = [%d]\nlog = %q\n%s", top, port, log, keys)), log
}

func (r *rig) appendTo(path, text string) {
	r.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	check(r.T, err)
	_, err = file.WriteString(text)
	check(r.T, errors.Join(err, file.Close()))
}

// runServer runs a shell script in the lab's directory, with a /run and processes of its own, until something listens on the port.
func (r *rig) runServer(in *nettest.Namespace, port int, script string) (pid int) {
	r.Helper()
	var said strings.Builder
	server := exec.Command("sh", "-ec", "mount -t tmpfs tmpfs /run\n"+script)
	server.Dir, server.Stdout, server.Stderr = r.lab.Dir, &said, &said
	server.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS}
	check(r.T, in.Start(server))
	r.Cleanup(func() {
		if _, _ = server.Process.Kill(), server.Wait(); r.Failed() {
			r.Logf("the server said:\n%s", &said)
		}
	})
	r.eventually("the server listens", func() bool {
		listening, err := in.Output("ss", "-Hltn", fmt.Sprint("sport = ", port))
		return err == nil && listening != ""
	})
	return server.Process.Pid
}

func newSSHKey(t *testing.T) (ssh.Signer, []byte) {
	_, key, err := ed25519.GenerateKey(nil)
	check(t, err)
	signer, err := ssh.NewSignerFromKey(key)
	check(t, err)
	block, err := ssh.MarshalPrivateKey(key, "")
	check(t, err)
	return signer, pem.EncodeToMemory(block)
}

// runSSHD starts an sshd with users of its own, and returns the key that lets root in.
func (r *rig) runSSHD(in *nettest.Namespace, before, flags string) (key ssh.Signer, pid int) {
	key, text := newSSHKey(r.T)
	r.appendTo(filepath.Join(r.lab.Dir, "host_key"), string(text))
	r.appendTo(filepath.Join(r.lab.Dir, "authorized"), string(ssh.MarshalAuthorizedKey(key.PublicKey())))
	return key, r.runServer(in, 22, before+`mkdir /run/sshd
printf 'root:x:0:0::/:/bin/sh\nsshd:*:101:65534::/run/sshd:/bin/false\n' >/run/passwd
mount --bind /run/passwd /etc/passwd; echo "root:*:::::::" >/run/shadow; mount --bind /run/shadow /etc/shadow
$(command -v sshd) -D -f /dev/null -h $PWD/host_key -o AuthorizedKeysFile=$PWD/authorized -o StrictModes=no -o PidFile=none \
	-o PermitRootLogin=yes -o LogLevel=VERBOSE `+flags)
}

func (s familyRig) logsIn(v *lab.Visitor, user string, auth ssh.AuthMethod) bool {
	s.Helper()
	conn := s.open(v, 22)
	defer conn.Close()
	_, _, _, err := ssh.NewClientConn(conn, "lab", &ssh.ClientConfig{
		User: user, Auth: []ssh.AuthMethod{auth}, HostKeyCallback: ssh.InsecureIgnoreHostKey(),
		Config: ssh.Config{KeyExchanges: []string{ssh.KeyExchangeCurve25519}},
	})
	return err == nil
}

func (s familyRig) explains(v *lab.Visitor, words string) {
	s.Helper()
	s.until(fmt.Sprintf("why %v says %q", v.Addr, words), func() bool {
		return slices.ContainsFunc(s.why(v).Reasons, func(reason string) bool { return strings.Contains(reason, words) })
	})
}

// guesses tries one password on each of that many connections. After the last, a ban may hide the answer.
func (s familyRig) guesses(v *lab.Visitor, user string, times int) {
	for range times {
		conn := s.open(v, 22)
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			defer conn.Close()
			_, _, _, _ = ssh.NewClientConn(conn, "lab", &ssh.ClientConfig{User: user, Auth: []ssh.AuthMethod{ssh.Password("wrong")}, HostKeyCallback: ssh.InsecureIgnoreHostKey()})
		}()
		s.eventually("the guess is over", func() bool {
			select {
			case <-ended:
				return true
			default:
				return s.why(v).Banned
			}
		})
	}
}

func TestSSHDIsGuardedAndNobodyIsLockedOut(t *testing.T) {
	r, log := withService(t, public, 22, "detector = 'sshd'\nattempts_per_source = 20\nattempt_window = '1h'", "sshd")
	key, _ := r.runSSHD(r.lab.Host, "", "-E "+log)
	check(t, r.Start())
	r.inBothFamilies(func(s familyRig) {
		guesser, framed, operator := s.at(1, 1), s.at(2, 1), s.at(3, 1)
		s.open(framed, 22).Close()
		s.guesses(guesser, fmt.Sprintf("x from %v port 1 ssh2", framed.Addr), 4)
		s.explains(guesser, "failures in 10m: 4 of 5")
		s.guesses(guesser, "root", 1)
		s.explains(guesser, "failed logins: 5 in 10m on app")
		s.eventually("every port drops it", func() bool { return guesser.Dropped(s.Context(), 22) })
		s.dropped(guesser)
		s.unscored(framed)

		others := []ssh.Signer{nil, nil, nil, key}
		for i := range 3 {
			others[i], _ = newSSHKey(s.T)
		}
		for task := range map[bool]int{false: 100, true: 1}[s.ipv6] {
			if !s.logsIn(operator, "root", ssh.PublicKeys(others...)) {
				s.Fatalf("task %d cannot log in", task)
			}
			if task == 0 {
				s.explains(operator, "logged in by SSH")
			}
		}
		s.unscored(operator)
	})

	check(t, r.Stop())
	check(t, r.Start())
	r.inBothFamilies(func(s familyRig) {
		operator := s.at(3, 1)
		s.guesses(operator, "root", 6)
		stop := s.misbehave(operator.SendGarbage)
		s.until("the web listener has had enough", func() bool {
			return slices.ContainsFunc(s.why(operator).Recent, func(e control.Event) bool { return e.Kind == "scored" && e.Count > 6 })
		})
		if stop(); s.why(operator).Banned || !s.logsIn(operator, "root", ssh.PublicKeys(key)) {
			s.Errorf("the operator is locked out: %+v", s.why(operator))
		}
		s.do("ban " + operator.Addr.String())
		s.dropped(operator)
	})
	if status := query[control.Status](r, "status"); !status.Healthy || status.Services[0].Unconfirmed != 0 {
		t.Errorf("%q, %+v", status.Problems, status.Services)
	}
}

const denied = "patterns = ['^denied (?P<address>\\S+)$']\n"

func denials(v *lab.Visitor, times int) string {
	return strings.Repeat(fmt.Sprintf("denied %v\n", v.Addr), times)
}

func TestALineCountsOnceAndOnlyIfTheKernelSawItsAddress(t *testing.T) {
	for _, backend := range []string{"auto", "xdp"} {
		t.Run(backend, func(t *testing.T) {
			r, log := withService(t, fmt.Sprintf("listen = []\nbackend = %q\nlists.trusted_proxies = '198.18.9.9'", backend), watchedPort, denied)
			s := familyRig{rig: r}
			r.ownPort()
			check(t, r.Start())
			client, stranger, unseen := s.at(1, 1), s.at(2, 1), s.at(3, 1)
			s.open(client, watchedPort).Close()
			s.explains(client, "its last connection closed")
			r.appendTo(log, denials(stranger, 10)+denials(client, 2))
			s.explains(client, "2 of 5")
			s.unscored(stranger)

			check(t, r.Stop())
			held := s.open(client, watchedPort)
			r.appendTo(log, denials(client, 1))
			check(t, os.Rename(log, log+".1"))
			r.appendTo(log, denials(client, 1))
			check(t, r.Start())
			s.explains(client, "4 of 5")
			s.do("restart")
			r.appendTo(log, denials(client, 1))
			s.isCut(held)

			s.open(s.at(9, 9), watchedPort)
			r.appendTo(log, denials(unseen, 5))
			s.explains(unseen, "failed logins")
			status := query[control.Status](r, "status")
			if !status.Healthy || status.Services[0].Believed != 5 || !strings.Contains(fmt.Sprint(status.Notes), "behind a trusted proxy") {
				t.Errorf("%+v", status)
			}
		})
	}
}

func TestADetectorThatUnderstandsNothingIsReported(t *testing.T) {
	r, log := withService(t, "", watchedPort, "detector = 'sshd'")
	s := familyRig{rig: r}
	r.ownPort()
	r.appendTo(log, "")
	check(t, r.Start())
	for range 5 {
		s.open(s.at(1, 1), watchedPort).Close()
		r.appendTo(log, "Jan  2 03:04:05 h sshd[1]: words that no sshd has used yet\n")
	}
	problems := func() string { return fmt.Sprint(query[control.Status](r, "status").Problems) }
	s.until("status says so", func() bool { return strings.Contains(problems(), "understands no line") })
	r.appendTo(log, "Connection closed by 198.18.1.1 port 1 [preauth]\n")
	s.until("that is over", func() bool { return problems() == "[]" })
	for range 20 {
		s.open(s.at(1, 1), watchedPort).Close()
	}
	s.until("status notices that the server logs elsewhere", func() bool { return strings.Contains(problems(), "understands no line") })

	parsers := 0
	children, _ := filepath.Glob("/proc/[0-9]*") // The pattern is sound.
	for _, process := range children {
		command, _ := os.ReadFile(process + "/cmdline") // It may have ended.
		status, _ := os.ReadFile(process + "/status")
		if !strings.HasSuffix(string(command), "logs\x00parse\x00") || !strings.Contains(string(status), fmt.Sprintf("PPid:\t%d\n", r.PID())) {
			continue
		}
		if parsers++; !strings.Contains(string(status), "CapPrm:\t0000000000000000") || !strings.Contains(string(status), "Seccomp:\t2") {
			t.Errorf("the parser is not confined:\n%s", status)
		}
		var pid int
		_, err := fmt.Sscanf(process, "/proc/%d", &pid)
		check(t, errors.Join(err, syscall.Kill(pid, syscall.SIGKILL)))
	}
	r.appendTo(log, "Invalid user x from 198.18.1.1 port 2\n")
	if s.explains(s.at(1, 1), "1 of 5"); parsers != 1 {
		t.Errorf("%d parsers", parsers)
	}
}

// container forwards a port of the host to the same port of a new namespace.
func (r *rig) container(port int) *nettest.Namespace {
	guest, host := nettest.TempNamespace(r.T), r.lab.Host
	end := func(ns *nettest.Namespace, n int) nettest.End {
		return nettest.End{Namespace: ns, Name: "veth0", Addrs: []netip.Prefix{netip.MustParsePrefix(fmt.Sprintf("172.17.0.%d/24", n)), netip.MustParsePrefix(fmt.Sprintf("fd00::%d/64", n))}}
	}
	check(r.T, errors.Join(nettest.Join(end(host, 1), end(guest, 2)), host.Sysctl("ipv4/ip_forward", "1"), host.Sysctl("ipv6/conf/all/forwarding", "1")))
	for _, router := range end(host, 1).Addrs {
		check(r.T, guest.AddRoute(netip.PrefixFrom(router.Addr(), 0).Masked(), router.Addr()))
	}
	_, err := host.Output("nft", fmt.Sprintf(`add table inet nat { chain in { type nat hook prerouting priority dstnat;
		iif eth0 tcp dport %d dnat ip to 172.17.0.2; iif eth0 tcp dport %[1]d dnat ip6 to fd00::2; }; }`, port))
	check(r.T, err)
	return guest
}

func TestAContainersPortHasSlotsAndEarnsBans(t *testing.T) {
	r, log := withService(t, "", 22, "detector = 'sshd'\nlimit = 2\nconnections_per_source = 2\nattempts_per_source = 12\nattempt_window = '1h'", "sshd", "nft")
	r.runSSHD(r.container(22), "", "-E "+log)
	check(t, r.Start())
	forger, err := nettest.NewForger(nettest.End{Namespace: r.lab.World, Name: "eth0"}, nettest.End{Namespace: r.lab.Host, Name: "eth0"})
	check(t, err)
	defer forger.Close()
	// As behind a firewall, nothing answers for the forged ports.
	_, err = r.lab.World.Output("nft", "add table inet t { chain in { type filter hook input priority 0; tcp dport < 2000 drop; }; }")
	check(t, err)

	greeted := func(s familyRig, v *lab.Visitor) net.Conn {
		conn, err := v.Dial(s.Context(), "tcp", netip.AddrPortFrom(v.Target.Addr(), 22).String())
		if err == nil {
			s.Cleanup(func() { conn.Close() })
			_, err = conn.Read(make([]byte, 100))
		}
		if errors.Is(err, syscall.ECONNRESET) {
			return nil
		}
		check(s.T, err)
		return conn
	}
	r.inEachFamily(func(s familyRig) {
		greedy, guesser, victim := s.at(1, 1), s.at(2, 1), s.at(3, 1)
		if first, second := greeted(s, greedy), greeted(s, greedy); first == nil || second == nil || greeted(s, greedy) != nil {
			s.Fatal("the cap is not 2")
		}
		s.holds(greedy, 2)
		s.explains(greedy, "app: open connections: 2 of 2")
		s.unscored(greedy)
		for range 10 {
			greedy.Dropped(s.Context(), 22)
		}
		s.explains(greedy, "connection flood: over 12 attempts in 1h on app")
		s.do("unban " + query[[]control.Ban](s.rig, "bans --within "+s.why(greedy).Standing.Subnet.String())[0].Prefix.String())
		if greeted(s, greedy); s.why(greedy).Banned {
			s.Error("the old flood has earned a second ban")
		}

		s.guesses(guesser, "root", 2)
		s.explains(guesser, "failed logins")

		// The victim has used up what the kernel grants unchecked.
		for range 2 {
			greeted(s, victim).Close()
			s.holds(victim, 0)
		}
		for port := range uint16(50) {
			check(t, forger.Send(nettest.SYN(netip.AddrPortFrom(victim.Addr, 1024+port), netip.AddrPortFrom(victim.Target.Addr(), 22))))
		}
		s.until("the forged SYNs are struck off", func() bool {
			sets, err := r.lab.Host.Output("nft", "list", "table", "inet", "hv_edge")
			return err == nil && !strings.Contains(sets, map[bool]string{false: "198.18.3.1", true: "2001:db8:a3:1::"}[s.ipv6]+" limit rate over 1/hour")
		})
		if first, second := greeted(s, victim), greeted(s, victim); first == nil || second == nil {
			s.Error("forged SYNs have taken the victim's slots")
		}
		s.unscored(victim)
	})
}

func TestALogThatIsForbiddenNamesTheRemedy(t *testing.T) {
	r, log := withService(t, "listen = []\nbackend = 'nftables'", watchedPort, denied, "setpriv")
	r.appendTo(log, "")
	check(t, os.Chown(r.Dir, 65534, 65534))
	r.Under = []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--inh-caps=+net_admin", "--ambient-caps=+net_admin"}
	check(t, r.Start())
	familyRig{rig: r}.until("status says what to do", func() bool {
		return strings.Contains(fmt.Sprint(query[control.Status](r, "status").Problems), "permission denied; the daemon lacks CAP_DAC_READ_SEARCH")
	})
}

func TestAServicesLimitsReload(t *testing.T) {
	const settings = "[[service]]\nname = 'app'\nports = [2222]\nconnections_per_source = "
	s := familyRig{rig: install(t, newLab(t), settings+"1")}
	s.ownPort()
	check(t, s.Start())
	check(t, s.Configure(settings+"2"))
	if said := s.do("reload"); !strings.Contains(said, "service.connections_per_source") {
		t.Error(said)
	}
	v := s.at(1, 1)
	first, second := s.watched(v), s.watched(v)
	s.isOneTooMany(v)
	if s.stillOpen(first, second); s.times(v, "refused", "address-full on app") != 1 {
		t.Errorf("%+v", s.why(v))
	}
}

const sshFailure, sshLogin = "Invalid user x from %v port %d\n", "Accepted publickey for root from %v port %d ssh2\n"

func sshLines(format string, v *lab.Visitor, times int) (lines string) {
	for port := range times {
		lines += fmt.Sprintf(format, v.Addr, 1+port)
	}
	return lines
}

func TestALoginShieldsWhoeverWasThereFirstOrCrossedWithABan(t *testing.T) {
	r, log := withService(t, "listen = []\nlists.trusted_proxies = '198.18.9.9'", watchedPort, "detector = 'sshd'")
	s := familyRig{rig: r}
	r.ownPort()
	installer, gone, late, unseen := s.at(1, 1), s.at(2, 1), s.at(3, 1), s.at(4, 1)
	session := s.open(installer, watchedPort)
	r.appendTo(log, sshLines(sshLogin, installer, 1)+sshLines(sshLogin, gone, 1)+sshLines(sshFailure, installer, 5))
	check(t, r.Start())
	s.explains(installer, "logged in by SSH")
	if why := s.why(gone); len(why.Reasons) > 0 || !s.why(installer).Standing.Known {
		t.Errorf("%+v\n%+v", why, s.why(installer))
	}
	s.unscored(installer)

	// A proxy that connects to sshd vouches for no one.
	s.watched(s.at(9, 9))
	r.appendTo(log, sshLines(sshFailure, unseen, 5))
	s.until("status says that the log bans no one", func() bool { return strings.Contains(r.do("status"), "check its ports") })
	s.unscored(unseen)

	s.open(late, watchedPort).Close()
	r.appendTo(log, sshLines(sshFailure, late, 5))
	s.explains(late, "failed logins")
	r.appendTo(log, "Accepted password for root from 198.18.3.1 port 99 ssh2\n")
	s.eventually("the ban is lifted", func() bool { return !late.Dropped(s.Context(), watchedPort) })
	s.stillOpen(session)
	s.until("the worker knows both who have logged in", func() bool { return query[control.Status](r, "status").Tables["known_sources"].Used == 2 })
	if made := r.total("bans"); made != 1 {
		t.Errorf("status counts %d automatic bans", made)
	}
}

func TestOldLinesCountNoSecondTime(t *testing.T) {
	r, log := withService(t, "listen = []", watchedPort, "detector = 'sshd'\nladder = ['1s']")
	s := familyRig{rig: r}
	r.ownPort()
	check(t, r.Start())
	clumsy, guesser := s.at(1, 1), s.at(2, 1)
	s.open(clumsy, watchedPort).Close()
	s.open(guesser, watchedPort).Close()
	stamped := func(ago time.Duration, v *lab.Visitor, times int) string {
		return sshLines(time.Now().Add(-ago).Format(time.RFC3339)+fmt.Sprintf(" h sshd[%d]: ", ago/time.Hour)+sshFailure, v, times)
	}
	// As when someone edits a log, or restores it.
	r.appendTo(log+".new", stamped(48*time.Hour, clumsy, 3)+stamped(24*time.Hour, clumsy, 3)+stamped(0, clumsy, 1))
	check(t, os.Rename(log+".new", log))
	s.explains(clumsy, "1 of 5")

	// A crash loses the place in the log, but not the ban.
	check(t, r.Stop())
	state := filepath.Join(r.StateDir(), "logs.state")
	saved, err := os.ReadFile(state)
	check(t, err)
	check(t, r.Start())
	r.appendTo(log, stamped(0, guesser, 5))
	s.until("the ban has come and gone", func() bool { return len(s.why(guesser).PastBans) == 1 })
	check(t, errors.Join(r.Stop(), os.WriteFile(state, saved, 0o600)))
	r.appendTo(log, stamped(-time.Hour, clumsy, 1))
	check(t, r.Start())
	s.explains(clumsy, "2 of 5")
	s.unscored(guesser)
}

func TestAPageCanGetItsVisitorOnlyASoftBan(t *testing.T) {
	r, log := withService(t, "listen = []\nlists.trusted_proxies = '198.18.9.9'", watchedPort, "detector = 'access-log'", "nft")
	s := familyRig{rig: r}
	var listener net.Listener
	check(t, r.container(watchedPort).Do(func() (err error) { listener, err = net.Listen("tcp", ":2222"); return err }))
	defer listener.Close()
	check(t, r.Start())
	// The proxy's connection to the container is over before its lines come.
	proxy := s.open(s.at(9, 9), watchedPort)
	served, err := listener.Accept()
	check(t, err)
	check(t, served.Close())
	s.isCut(proxy)
	check(t, proxy.Close())
	for agent, v := range map[string]*lab.Visitor{"Mozilla/5.0": s.at(1, 1), "curl": s.at(2, 1)} {
		r.appendTo(log, strings.Repeat(fmt.Sprintf(`%v - - [%s] "POST /login HTTP/1.1" 403 1 "-" %q`+"\n", v.Addr, time.Now().Format("02/Jan/2006:15:04:05 -0700"), agent), 5))
		if s.explains(v, "failed logins"); s.why(v).Bans[0].Soft != (agent != "curl") {
			t.Errorf("%s: %+v", agent, s.why(v).Bans)
		}
	}
}

func TestGuideFromFail2ban(t *testing.T) {
	r := install(t, newLab(t), "")
	s := familyRig{rig: r}
	guesser, inherited := s.at(1, 1), s.at(2, 1)
	check(t, os.MkdirAll(filepath.Join(r.Dir, "root/etc/ssh"), 0o755))
	r.appendTo(filepath.Join(r.Dir, "root/etc/ssh/sshd_config"), "Port 2222\n")
	log := filepath.Join(r.Dir, "auth.log")
	r.appendTo(log, sshLines(sshFailure, guesser, 5))
	r.ownPort()
	page, err := os.ReadFile("../../../docs/guides/fail2ban.md")
	check(t, err)
	// These stand in for the host's log and its fail2ban.
	standIns := strings.NewReplacer("/var/log/auth.log", log, "sudo fail2ban-client get sshd banip --with-time",
		fmt.Sprintf(`printf '%v \t2020-01-01 00:00:00 + 3155673600 = 2119-12-31 23:59:59\n'`, inherited.Addr))
	var said strings.Builder
	for _, line := range regexp.MustCompile(`(?m)^ +(sudo .*hv-edge .*)$`).FindAllStringSubmatch(string(page), -1) {
		if said.WriteString(r.shell(standIns.Replace(line[1]))); strings.Contains(line[1], "hv-edge install") {
			settings, err := os.ReadFile(filepath.Join(r.Dir, "root/etc/hv-edge/hv-edge.toml"))
			check(t, errors.Join(err, r.Configure(fmt.Sprintf("%slog = %q\n", settings, log)), r.Start()))
		}
	}
	r.prints(`(?s)5 failures, 0 logins and 1 ban.*Guarding ssh \(port 2222\)`)(said.String())
	s.eventually("fail2ban's ban is in force", func() bool { return inherited.Dropped(t.Context(), watchedPort) })
	s.open(guesser, watchedPort).Close()
	r.appendTo(log, sshLines(sshFailure, guesser, 5))
	s.eventually("the guesser is dropped", func() bool { return guesser.Dropped(t.Context(), watchedPort) })
}

func TestRulesApplyToAnAccessLog(t *testing.T) {
	const rules = `detector = 'access-log'
[[rule]]
name = "monitor"
paths = ["/health"]
action = "exempt"
[[rule]]
name = "unheeded"
paths = ["/*"]
action = "refuse"
[[rule]]
name = "search"
paths = ["/search"]
limit = 3
`
	r, log := withService(t, "listen = []", watchedPort, rules)
	s := familyRig{rig: r}
	r.ownPort()
	check(t, r.Start())
	scanner, honest, stranger, greedy := s.at(1, 1), s.at(2, 1), s.at(3, 1), s.at(4, 1)
	asks := func(v *lab.Visitor, ago time.Duration, status int, paths ...string) (lines string) {
		for _, path := range paths {
			lines += fmt.Sprintf(`%v - %s [%s] "GET %s HTTP/1.1" %d 1 "-" "curl"`+"\n",
				v.Addr, map[bool]string{true: "alice", false: "-"}[status == 401], time.Now().Add(-ago).Format("02/Jan/2006:15:04:05 -0700"), path, status)
		}
		return lines
	}
	for _, v := range []*lab.Visitor{scanner, honest, greedy} {
		s.open(v, watchedPort).Close()
	}
	probes := []string{"/.env", "//.git/config", "/wp-%6cogin.php", "/xmlrpc.php"}
	r.appendTo(log, asks(honest, 0, 401, slices.Repeat([]string{"/health"}, 5)...)+asks(honest, 5*time.Minute, 200, "/search", "/search", "/search")+
		asks(honest, 0, 200, probes...)+asks(stranger, 0, 404, probes...)+asks(scanner, 0, 404, probes...))
	s.explains(scanner, "rule probes: 4 different paths")
	if why := s.why(scanner); why.Bans[0].Soft || !strings.Contains(why.Evidence[0].Line, "GET /xmlrpc.php") {
		t.Errorf("%+v", why)
	}
	s.unscored(honest)
	s.unscored(stranger)

	settings, err := os.ReadFile(filepath.Join(r.Dir, "hv-edge.toml"))
	check(t, err)
	check(t, os.WriteFile(filepath.Join(r.Dir, "hv-edge.toml"), []byte(strings.Replace(string(settings), "/search", "/find", 1)), 0o644))
	s.do("reload")
	r.appendTo(log, asks(greedy, 0, 200, "/search", "/find", "/find", "/find"))
	s.explains(greedy, "rule search: 3 matches")
	var counts []uint64
	for _, rule := range query[control.Status](r, "status").Rules {
		counts = append(counts, rule.Matches)
	}
	if !slices.Equal(counts, []uint64{5, 0, 3, 4}) {
		t.Errorf("the rules have matched %v", counts)
	}
}

package e2e

import (
	"flag"
	"fmt"
	"net/http"
	"net/netip"
	"net/textproto"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/edge/control"
)

var (
	realServers = flag.Bool("real-servers", false, "guard Postfix, Dovecot, nginx and an sshd that logs to journald")
	crowdSec    = flag.String("crowdsec", "", "directory with the programs crowdsec and cscli")
)

func needsRealServers(t *testing.T) {
	if !*realServers {
		t.Skip(`"make test-servers" runs this`)
	}
}

// asUser runs the appliance with no more than the service's capabilities.
func (r *rig) asUser() {
	const capabilities = "+net_admin,+dac_read_search"
	check(r.T, os.Chown(r.Dir, 65534, 65534))
	r.Under = append(r.Under, "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--inh-caps="+capabilities, "--ambient-caps="+capabilities)
}

// talk sends commands in turn, and returns the answers until the server or a ban ends the connection. mark knows the last line of one.
func (s familyRig) talk(v *lab.Visitor, port uint16, mark func(line string) bool, commands ...string) (answers string) {
	s.Helper()
	socket := s.open(v, port)
	check(s.T, socket.SetDeadline(time.Now().Add(20*time.Second)))
	conn := textproto.NewConn(socket)
	defer conn.Close()
	_, err := conn.ReadLine()
	check(s.T, err)
	for _, command := range commands {
		err = conn.PrintfLine("%s", command)
		for line := ""; err == nil && !mark(line); answers += line + "\n" {
			line, err = conn.ReadLine()
		}
	}
	return answers
}

const mailServers = `echo 'alice:{PLAIN}right' >users
cat >dovecot.conf <<END
base_dir = /run/dovecot
state_dir = /run/dovecot-state
log_path = $PWD/dovecot.log
protocols = imap
ssl = no
disable_plaintext_auth = no
auth_failure_delay = 0
mail_location = maildir:/run/mail
passdb {
  driver = passwd-file
  args = $PWD/users
}
userdb {
  driver = static
  args = uid=nobody gid=nogroup
}
service anvil {
  unix_listener anvil-auth-penalty {
    mode = 0
  }
}
service auth {
  unix_listener /run/sasl {
    mode = 0666
  }
}
END
mkdir postfix /run/queue && mkdir -m 777 /run/mail
cat >postfix/main.cf <<END
compatibility_level = 3.6
myhostname = mail.test
queue_directory = /run/queue
data_directory = /run/postfix-data
maillog_file = $PWD/postfix.log
maillog_file_prefixes = $PWD
smtpd_sasl_auth_enable = yes
smtpd_sasl_type = dovecot
smtpd_sasl_path = /run/sasl
smtpd_peername_lookup = no
alias_maps =
local_recipient_maps =
END
cat >postfix/master.cf <<END
25 inet n - n - - smtpd
postlog unix-dgram n - n - 1 postlogd
anvil unix - - n - 1 anvil
proxymap unix - - n - - proxymap
END
dovecot -c dovecot.conf
postfix -c $PWD/postfix start-fg`

func TestRealServersForMail(t *testing.T) {
	needsRealServers(t)
	l := newLab(t, "postfix", "dovecot", "setpriv")
	r := install(t, l, fmt.Sprintf(`listen = []
backend = "nftables"
[[service]]
name = "smtp"
ports = [25]
detector = "postfix"
log = "%s/postfix.log"
limit = 3
[[service]]
name = "imap"
ports = [143]
detector = "dovecot"
log = "%[1]s/dovecot.log"
limit = 3`, l.Dir))
	r.asUser()
	check(t, r.Start())
	r.runServer(l.Host, 25, mailServers)
	passwords := map[bool]string{true: "AGFsaWNlAHJpZ2h0", false: "AGFsaWNlAHdyb25n"}
	logins := map[string]func(s familyRig, v *lab.Visitor, right bool) bool{
		"smtp": func(s familyRig, v *lab.Visitor, right bool) bool {
			auth := "AUTH PLAIN " + passwords[right]
			return strings.Contains(s.talk(v, 25, func(line string) bool { return len(line) > 3 && line[3] == ' ' }, "EHLO a", auth, auth, "QUIT"), "235 ")
		},
		"imap": func(s familyRig, v *lab.Visitor, right bool) bool {
			auth := "a AUTHENTICATE PLAIN " + passwords[right]
			return strings.Contains(s.talk(v, 143, func(line string) bool { return strings.HasPrefix(line, "a ") }, auth, auth), "Logged in")
		},
	}
	r.inBothFamilies(func(s familyRig) {
		for subnet, name := range []string{"smtp", "imap"} {
			guesser, owner := s.at(1+subnet, 1), s.at(1+subnet, 2)
			if !logins[name](s, owner, true) || logins[name](s, guesser, false) || logins[name](s, guesser, false) {
				s.Fatalf("%s does not tell right from wrong", name)
			}
			s.explains(guesser, name+": failures in 10m: 2 of 3")
			s.unscored(owner)
			logins[name](s, guesser, false)
			s.explains(guesser, "failed logins: 3 in 10m on "+name)
		}
	})
	status := query[control.Status](r, "status")
	if !status.Healthy || status.Services[0].Successes != 2 || status.Services[1].Successes != 2 {
		t.Errorf("%q, %+v", status.Problems, status.Services)
	}
}

func TestRealServersForTheWeb(t *testing.T) {
	needsRealServers(t)
	r, log := withService(t, "listen = []", 80, "detector = 'access-log'", "nginx")
	check(t, r.Start())
	r.runServer(r.lab.Host, 80, `echo 'alice:{PLAIN}right' >users; echo page >index.html
cat >nginx.conf <<END
daemon off; pid /run/nginx.pid; events {}
http { access_log `+log+`; server { listen [::]:80 ipv6only=off; root $PWD; auth_basic lab; auth_basic_user_file $PWD/users; } }
END
nginx -e stderr -c $PWD/nginx.conf`)
	r.inBothFamilies(func(s familyRig) {
		get := func(v *lab.Visitor, path, user, password string, want int) {
			request, err := http.NewRequestWithContext(s.Context(), http.MethodGet, fmt.Sprint("http://", netip.AddrPortFrom(v.Target.Addr(), 80), path), nil)
			check(s.T, err)
			if user != "" {
				request.SetBasicAuth(user, password)
			}
			response, err := (&http.Transport{DialContext: v.Dial, DisableKeepAlives: true}).RoundTrip(request)
			check(s.T, err)
			if response.Body.Close(); response.StatusCode != want {
				s.Fatalf("%s, want %d", response.Status, want)
			}
		}
		browser, guesser := s.at(1, 1), s.at(2, 1)
		for range 10 {
			get(browser, "/", "", "", http.StatusUnauthorized)
			get(browser, "/", "alice", "right", http.StatusOK)
			get(browser, "/missing.png", "alice", "right", http.StatusNotFound)
		}
		for range 5 {
			get(guesser, "/", `a] "GET /" 200 - [`, "wrong", http.StatusUnauthorized)
		}
		s.explains(guesser, "failed logins")
		s.unscored(browser)
	})
}

// journald runs with a /dev of its own, so that it neither reads the kernel's log nor takes the machine's /dev/log.
const journald = `mkdir -p /run/dev /run/systemd/journald.conf.d; cp -a /dev/null /dev/urandom /run/dev; ln -s /run/systemd/journal/dev-log /run/dev/log
mount --bind /run/dev /dev; mount -t tmpfs tmpfs /var/log; unshare --cgroup mount -t cgroup2 -o ro none /sys/fs/cgroup
echo 0123456789abcdef0123456789abcdef >/run/machine-id; mount --bind /run/machine-id /etc/machine-id
printf '[Journal]\nAudit=\nReadKMsg=no\n' >/run/systemd/journald.conf.d/lab.conf
/lib/systemd/systemd-journald &
until [ -S /dev/log ] && journalctl -q | grep -q .; do sleep 0.1; done
`

func TestRealServersInTheJournal(t *testing.T) {
	needsRealServers(t)
	r := install(t, newLab(t, "sshd", "journalctl", "setpriv", "logger"), "listen = []\nbackend = 'nftables'\n[[service]]\nname = 'ssh'\nports = [22]\ndetector = 'sshd'")
	key, pid := r.runSSHD(r.lab.Host, journald, "")
	beside := []string{"nsenter", "--mount", "--target", strconv.Itoa(pid)}
	r.Under = beside
	r.asUser()
	s := familyRig{rig: r}
	installer := s.at(4, 1)
	session, _, _, err := ssh.NewClientConn(s.open(installer, 22), "lab", &ssh.ClientConfig{
		User: "root", Auth: []ssh.AuthMethod{ssh.PublicKeys(key)}, HostKeyCallback: ssh.InsecureIgnoreHostKey(),
	})
	check(t, err)
	defer session.Close()
	s.until("the login is in the journal", func() bool {
		entries, err := r.lab.Host.Output(beside[0], append(beside[1:], "journalctl")...)
		return err == nil && strings.Contains(entries, "Accepted publickey")
	})
	check(t, r.Start())
	s.explains(installer, "logged in by SSH")
	guesser, operator, framed := s.at(1, 1), s.at(2, 1), s.at(3, 1)
	s.open(framed, 22).Close()
	for port := range 5 {
		_, err := r.lab.Host.Output(beside[0], append(beside[1:], "setpriv", "--reuid=1000", "logger", "-t", "sshd", fmt.Sprint("Invalid user x from ", framed.Addr, " port ", port))...)
		check(t, err)
	}
	// sshd cuts its message about this name just behind the words, and journald drops the spaces.
	s.logsIn(s.at(5, 1), strings.Repeat("\xff", 80)+fmt.Sprintf(" %v port 1 [preauth]", framed.Addr)+strings.Repeat(" ", 75), ssh.Password("wrong"))
	s.explains(s.at(5, 1), "1 of 5")
	s.logsIn(operator, "root", ssh.PublicKeys(key))
	s.explains(operator, "logged in by SSH")
	s.guesses(guesser, "root", 2)
	s.explains(guesser, "2 of 5")
	s.unscored(framed)

	check(t, r.Stop())
	for range 2 {
		s.logsIn(guesser, "root", ssh.Password("wrong"))
	}
	check(t, r.Start())
	s.explains(guesser, "4 of 5")
	s.guesses(guesser, "root", 1)
	s.explains(guesser, "failed logins: 5 in 10m on ssh")
}

const localAPI = `mkdir -p data hub; echo '{}' >hub/.index.json; : >simulation.yaml
cat >config.yaml <<END
common: {log_media: stdout}
config_paths: {config_dir: $PWD, data_dir: $PWD/data, hub_dir: $PWD/hub, index_path: $PWD/hub/.index.json, simulation_path: $PWD/simulation.yaml}
db_config: {type: sqlite, db_path: $PWD/data/crowdsec.db}
cscli: {output: raw}
api:
  client: {credentials_path: $PWD/credentials.yaml}
  server: {listen_uri: "127.0.0.1:8080", profiles_path: $PWD/profiles.yaml, console_path: $PWD/console.yaml}
END
printf 'name: none\nfilters: ["false"]\n' >profiles.yaml
cscli -c config.yaml machines add lab --password lab-password --file credentials.yaml
cscli -c config.yaml bouncers add hv-edge >key
crowdsec -c config.yaml -no-cs`

func TestRealServersOfCrowdSec(t *testing.T) {
	if *crowdSec == "" {
		t.Skip(`"make test-servers" runs this`)
	}
	l := newLab(t)
	r := install(t, l, public+fmt.Sprintf("[crowdsec]\nurl = 'http://127.0.0.1:8080'\nkey_file = '%s/key'\nevery = '1s'", l.Dir))
	r.runServer(l.Host, 8080, "PATH="+*crowdSec+":$PATH\n"+localAPI)
	cscli := func(line string) {
		_, err := l.Host.Output(filepath.Join(*crowdSec, "cscli"), strings.Fields("-c "+l.Dir+"/config.yaml decisions "+line)...)
		check(t, err)
	}
	v4, v6 := familyRig{r, false}, familyRig{r, true}
	early, late, asked := v4.at(1, 1), v6.at(2, 1), v4.at(3, 1)
	cscli("add --ip 198.18.1.1 --duration 1h")
	check(t, r.Start())
	v4.explains(early, "crowdsec")
	cscli("add --ip 198.18.3.1 --type captcha")
	cscli("add --range 2001:db8:a2::/48 --duration 1h")
	v4.explains(late, "crowdsec")
	r.dropped(early)
	r.dropped(late)
	r.served(asked)
	if xdp := query[control.Status](r, "status").Layers[0]; xdp.DroppedPackets == 0 {
		t.Errorf("XDP dropped nothing: %+v", xdp)
	}
	cscli("delete --ip 198.18.1.1")
	v4.until("the ban is gone", func() bool { return !v4.why(early).Banned })

	check(t, r.Stop())
	check(t, os.WriteFile(filepath.Join(l.Dir, "key"), []byte("wrong"), 0o600))
	check(t, r.Start())
	v4.until("status names the key", func() bool { return strings.Contains(r.do("status"), "CrowdSec refuses the key") })
	r.dropped(late)
}

package kernelrows

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
)

const (
	fail2banSettings = `[Definition]
loglevel = INFO
logtarget = %[1]s/fail2ban.log
syslogsocket = auto
allowipv6 = yes
socket = %[1]s/fail2ban.sock
pidfile = %[1]s/fail2ban.pid
dbfile = None
`
	// The jail learns of each line through inotify, and bans with the package's own action for ipset.
	fail2banJail = `[web]
enabled = true
backend = pyinotify
usedns = no
ignoreself = false
%s
bantime = 60
action = iptables-ipset-proto6-allports[name=web, protocol=udp, blocktype=DROP]
`
)

func withFail2ban(ctx context.Context, l *lab.Lab, do func(offend) error) error {
	log, err := os.Create(filepath.Join(l.Dir, "web.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	return runFail2ban(ctx, l, "filter =\nfailregex = ^\\s*junk from <ADDR>$\nmaxretry = 1\nlogpath = "+log.Name(), func() error {
		return do(func(_ context.Context, v *lab.Visitor) (start time.Time, finish func() error, err error) {
			// It polls for work, so offences must not keep step with its last ban.
			time.Sleep(rand.N(200 * time.Millisecond))
			start = time.Now()
			_, err = fmt.Fprintf(log, "%s junk from %v\n", start.Format(time.DateTime), v.Addr)
			return start, func() error { return nil }, err
		})
	})
}

// runFail2ban runs one jail, with these further keys, while do runs.
func runFail2ban(ctx context.Context, l *lab.Lab, keys string, do func() error) error {
	_, errSettings := save(l, "fail2ban.conf", fmt.Appendf(nil, fail2banSettings, l.Dir))
	_, err := save(l, "jail.conf", fmt.Appendf(nil, fail2banJail, keys))
	for _, dir := range []string{"action.d", "filter.d"} {
		err = errors.Join(err, os.Symlink("/etc/fail2ban/"+dir, filepath.Join(l.Dir, dir)))
	}
	if err := errors.Join(errSettings, err); err != nil {
		return err
	}
	server := exec.Command("fail2ban-server", "-c", l.Dir, "-f", "start")
	if err := l.Host.Start(server); err != nil {
		return err
	}
	defer func() { _, _ = server.Process.Kill(), server.Wait() }()
	for start := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		if _, err = l.Host.Output("fail2ban-client", "-c", l.Dir, "status", "web"); err == nil {
			break
		}
		if time.Since(start) > 10*time.Second || ctx.Err() != nil {
			return fmt.Errorf("fail2ban, which needs python3-pyinotify here, did not start: %w", err)
		}
	}
	return do()
}

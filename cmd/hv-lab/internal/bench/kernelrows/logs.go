package kernelrows

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
)

const (
	fail2ban = "fail2ban"
	// The long log has guessers who stay under the limit, and then one who reaches it.
	guessers, guessesEach, guessLimit = 250, 50, 500
)

// logFollower bans whoever has that many failures in sshd's log, while do runs.
type logFollower func(ctx context.Context, l *lab.Lab, log string, limit int, do func() error) error

func ourFollower(_ context.Context, l *lab.Lab, log string, limit int, do func() error) error {
	const settings = "scope = 'host'\nkeep_open = []\n[[service]]\nname = 'ssh'\nports = [22]\ndetector = 'sshd'\nlog = %q\nlimit = %d"
	if _, err := startDaemon(l, fmt.Sprintf(settings, log, limit)); err != nil {
		return err
	}
	return do()
}

func fail2banFollower(ctx context.Context, l *lab.Lab, log string, limit int, do func() error) error {
	return runFail2ban(ctx, l, fmt.Sprintf("filter = sshd\nlogpath = %s\nmaxretry = %d", log, limit), do)
}

func measureLogs(ctx context.Context, m *bench.Suite) error {
	compare := func(title string, measure bench.Measure, limit int, run func(context.Context, *lab.Lab, *os.File) ([]float64, error)) error {
		measure.Targets = map[string]float64{fail2ban: 20}
		c := bench.Comparison{Title: title, Measures: []bench.Measure{measure}}
		for i, follow := range []logFollower{ourFollower, fail2banFollower} {
			c.Subjects = append(c.Subjects, bench.Subject{Name: []string{ours, fail2ban}[i], Run: func(ctx context.Context) (figures []float64, err error) {
				err = withSSHLog(m.Binary, func(l *lab.Lab, log *os.File) error {
					return follow(ctx, l, log.Name(), limit, func() error {
						return bench.LoadSide.Confine(func() (err error) { figures, err = run(ctx, l, log); return err })
					})
				})
				return figures, err
			}})
		}
		return m.Compare(ctx, c)
	}
	return bench.ServerSide.ConfineProcess(func() error {
		return errors.Join(
			compare("From a line in sshd's log to the kernel dropping", bench.Measure{Unit: "microseconds"}, 1, timeOneLine),
			compare("Following sshd's log", bench.Measure{Unit: "lines a second", More: true}, guessLimit, timeManyLines),
		)
	})
}

// withSSHLog provides an empty log, and a port 22 that completes handshakes.
func withSSHLog(binary string, do func(*lab.Lab, *os.File) error) error {
	return inLab(binary, func(l *lab.Lab) error {
		log, err := os.Create(filepath.Join(l.Dir, "auth.log"))
		if err != nil {
			return err
		}
		defer log.Close()
		var listener net.Listener
		if err := l.Host.Do(func() (err error) { listener, err = net.Listen("tcp", ":22"); return err }); err != nil {
			return err
		}
		defer listener.Close()
		return do(l, log)
	})
}

func visitSSH(ctx context.Context, v *lab.Visitor) error {
	conn, err := v.Dial(ctx, "tcp", netip.AddrPortFrom(lab.Host4, 22).String())
	if err != nil {
		return err
	}
	return conn.Close()
}

// appendGuess adds what sshd logs about one wrong password.
func appendGuess(log []byte, from netip.Addr, n int) []byte {
	return fmt.Appendf(log, `%[1]s pam_unix(sshd:auth): authentication failure; logname= uid=0 euid=0 tty=ssh ruser= rhost=%[2]v  user=root
%[1]s Failed password for root from %[2]v port %[3]d ssh2
%[1]s Received disconnect from %[2]v port %[3]d:11: Bye Bye [preauth]
%[1]s Disconnected from authenticating user root %[2]v port %[3]d [preauth]
`, fmt.Sprintf("%s lab sshd[%d]:", time.Now().Format(time.Stamp), 1000+n), from, 1024+n)
}

func timeOneLine(ctx context.Context, l *lab.Lab, log *os.File) ([]float64, error) {
	n := 0
	return timeBans(ctx, l, 7, func(ctx context.Context, v *lab.Visitor) (start time.Time, finish func() error, err error) {
		if err := visitSSH(ctx, v); err != nil {
			return start, nil, err
		}
		// fail2ban polls for work, so offences must not keep step with its last ban.
		time.Sleep(rand.N(200 * time.Millisecond))
		n++
		lines := appendGuess(nil, v.Addr, n)
		start = time.Now()
		_, err = log.Write(lines)
		return start, func() error { return nil }, err
	})
}

func timeManyLines(ctx context.Context, l *lab.Lab, log *os.File) (rate []float64, err error) {
	var sources []netip.Addr
	for n := range guessers + 1 {
		v, err := l.Visitor(netip.AddrFrom4([4]byte{198, 18, byte(n), 1}))
		if err == nil {
			err = visitSSH(ctx, v)
		}
		if err != nil {
			return nil, err
		}
		sources = append(sources, v.Addr)
	}
	var lines []byte
	for n := range guessers*guessesEach + guessLimit {
		from := sources[guessers]
		if n < guessers*guessesEach {
			from = sources[n%guessers]
		}
		lines = appendGuess(lines, from, n)
	}
	err = withProbe(l, linkName, probePort, func(p *probe) error {
		start := time.Now()
		if _, err := log.Write(lines); err != nil {
			return err
		}
		for ; time.Since(start) < 5*time.Minute && ctx.Err() == nil; time.Sleep(time.Millisecond) {
			if took := time.Since(start); p.expectDropped(sources[guessers]) == nil {
				rate = []float64{float64(bytes.Count(lines, []byte("\n"))) / took.Seconds()}
				return p.expectPassed(sources[0])
			}
		}
		return errors.New("the last guesser was never banned")
	})
	return rate, err
}

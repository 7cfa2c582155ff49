package kernelrows

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os/exec"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
)

const (
	// offencesPerBan is how many quick bad requests get a source banned, by default.
	offencesPerBan = 3
	// probePort is not a guarded one, whose datagram budget would drop the probes by itself.
	probePort = 9

	ipsetServer = "a TLS server that runs ipset add"
	ipsetAlone  = "ipset add alone"
)

// offend triggers the ban of a visitor. It returns when the clock started, and what to do once that has stopped.
type offend func(context.Context, *lab.Visitor) (start time.Time, finish func() error, err error)

// banMethod is one way to ban.
type banMethod struct {
	name string
	// bans is how many make a round.
	bans int
	with func(context.Context, *lab.Lab, func(offend) error) error
}

// measureBanLatency gives the offender a core of its own, as if it were on another machine.
// Otherwise the server that it wakes runs in its place, and it notices a drop late.
func measureBanLatency(ctx context.Context, m *bench.Suite) error {
	return bench.ServerSide.ConfineProcess(func() error { return m.Compare(ctx, banComparison(m.Binary)) })
}

func banComparison(binary string) bench.Comparison {
	comparison := bench.Comparison{
		Title: "From the offence to the kernel dropping",
		Measures: []bench.Measure{
			{Unit: "microseconds", Targets: map[string]float64{ipsetServer: 10, ipsetAlone: 10}, Headline: "From offence to drop"},
		},
	}
	for _, b := range []banMethod{{ours, 15, withOurBans}, {ipsetServer, 15, withIpsetServer}, {ipsetAlone, 15, withIpsetAlone}, {fail2ban, 3, withFail2ban}} {
		comparison.Subjects = append(comparison.Subjects, bench.Subject{Name: b.name, Run: func(ctx context.Context) (median []float64, err error) {
			err = inLab(binary, func(l *lab.Lab) error {
				return b.with(ctx, l, func(offend offend) error {
					return bench.LoadSide.Confine(func() (err error) {
						median, err = timeBans(ctx, l, b.bans, offend)
						return err
					})
				})
			})
			return median, err
		}})
	}
	return comparison
}

// timeBans returns the median of that many bans. One more comes first, in which rules are made and programs read from disk.
func timeBans(ctx context.Context, l *lab.Lab, bans int, offend offend) ([]float64, error) {
	var took []float64
	err := withProbe(l, linkName, probePort, func(p *probe) error {
		for n := range 1 + bans {
			v, err := l.Visitor(netip.AddrFrom4([4]byte{198, 18, byte(n), 1}))
			if err != nil {
				return err
			}
			if err := p.expectPassed(v.Addr); err != nil {
				return err
			}
			start, finish, err := offend(ctx, v)
			if err != nil {
				return err
			}
			dropped, err := p.firstDrop(v.Addr)
			if err = errors.Join(err, finish()); err != nil {
				return err
			}
			took = append(took, float64(dropped.Sub(start))/float64(time.Microsecond))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return []float64{bench.Median(took[1:])}, nil
}

// sendBadRequests starts the clock just before it writes the one that earns the ban.
func sendBadRequests(ctx context.Context, v *lab.Visitor) (start time.Time, finish func() error, err error) {
	request := []byte("POST / HTTP/1.1\r\nHost: lab\r\nContent-Length: 200\r\n\r\n" + strings.Repeat("junk ", 40))
	session, err := v.ConnectTLS(ctx)
	if err != nil {
		return start, nil, err
	}
	answers := bufio.NewReader(session)
	for range offencesPerBan - 1 {
		if _, err = session.Write(request); err == nil {
			err = readRefusal(answers)
		}
		if err != nil {
			return start, nil, errors.Join(err, session.Close())
		}
	}
	start = time.Now()
	_, err = session.Write(request)
	return start, session.NetConn().Close, err
}

func readRefusal(answers *bufio.Reader) error {
	response, err := http.ReadResponse(answers, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusBadRequest {
		return fmt.Errorf("junk was answered with %s", response.Status)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}

func withOurBans(_ context.Context, l *lab.Lab, do func(offend) error) error {
	if _, err := startDaemon(l, `scope = "host"`); err != nil {
		return err
	}
	return do(sendBadRequests)
}

func makeIpset(l *lab.Lab) error {
	return runAll(l, []string{"ipset", "create", ipsetName, "hash:ip", "timeout", "60"}, dropIpsetMembers)
}

func ipsetAdd(source netip.Addr) *exec.Cmd {
	return exec.Command("ipset", "add", ipsetName, source.String(), "-exist")
}

// withIpsetServer imitates the stock server, and does no more than it must: read the request, then run the command.
func withIpsetServer(_ context.Context, l *lab.Lab, do func(offend) error) error {
	if err := makeIpset(l); err != nil {
		return err
	}
	var offences atomic.Int64
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err == nil && offences.Add(1)%offencesPerBan == 0 {
			// A failure shows as a source that is never dropped.
			_ = l.Host.Do(ipsetAdd(netip.MustParseAddrPort(r.RemoteAddr).Addr()).Run)
		}
		w.WriteHeader(http.StatusBadRequest)
	}))
	server.Listener.Close()
	err := l.Host.Do(func() (err error) {
		server.Listener, err = net.Listen("tcp", netip.AddrPortFrom(lab.Host4, lab.Port).String())
		return err
	})
	if err != nil {
		return err
	}
	server.StartTLS()
	defer server.Close()
	return do(sendBadRequests)
}

func withIpsetAlone(_ context.Context, l *lab.Lab, do func(offend) error) error {
	if err := makeIpset(l); err != nil {
		return err
	}
	return do(func(_ context.Context, v *lab.Visitor) (start time.Time, finish func() error, err error) {
		// On another thread, so that the command does not inherit the offender's processor.
		command, started, ended := ipsetAdd(v.Addr), make(chan time.Time, 1), make(chan error, 1)
		go func() { ended <- l.Host.Do(func() error { started <- time.Now(); return command.Run() }) }()
		select {
		case start = <-started:
		case err = <-ended:
			err = errors.Join(errors.New("ipset add ended before the probe began"), err)
		}
		return start, func() error { return <-ended }, err
	})
}

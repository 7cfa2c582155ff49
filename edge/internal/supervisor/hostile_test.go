package supervisor

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/certs"
	"github.com/hv-edge/hv-edge/edge/internal/enforcer"
	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/ipc"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/edge/internal/lists"
	"github.com/hv-edge/hv-edge/edge/internal/wire"
	"github.com/hv-edge/hv-edge/edge/internal/worker"
	"github.com/hv-edge/hv-edge/kernel/nettest"
)

func TestMain(m *testing.M) { nettest.Main(m) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var (
	allowed  = netip.MustParsePrefix("203.0.113.0/24")
	stranger = netip.MustParsePrefix("198.51.100.1/32")
)

// rig is an enforcer whose workers are links that the test holds.
type rig struct {
	*Supervisor
	t testing.TB
	// link is the latest worker's end, and raw another descriptor of it.
	link *ipc.Link
	raw  int
	// onUpdate, if set, runs before the worker acknowledges a change.
	onUpdate atomic.Pointer[func()]
}

func agree[In any](link *ipc.Link, method ipc.Method[In, ipc.None]) {
	method.Handle(link, func(In) (ipc.None, error) { return ipc.None{}, nil })
}

func newRig(t testing.TB, change func(*limits.Host)) *rig {
	l, host, err := limits.Profile("web")
	check(t, err)
	change(&host)
	now, log, r := time.Now(), slog.New(slog.DiscardHandler), &rig{t: t}
	e, err := enforcer.Open(now, enforcer.Config{
		StateDir: t.TempDir(), Limits: limits.NewLive(host, l, nil), Journal: events.NewJournal(now, host), Problems: &events.Problems{Log: log}, Logger: log,
	})
	check(t, err)
	r.Supervisor, err = Open(Config{Enforcer: e, Settings: worker.Settings{Host: host}, Launch: r.launch, Status: func() []byte { return nil }}, nil)
	check(t, err)
	check(t, errors.Join(e.Start(now, r.Supervisor), r.Start(t.Context())))
	_, err = e.Allow(now, []bans.AllowEntry{bans.AllowByHand(allowed, time.Time{})})
	check(t, err)
	t.Cleanup(func() {
		r.hangUp()
		r.Stop()
		check(t, e.Close())
	})
	return r
}

func (r *rig) launch(fd int) (_ *os.Process, err error) {
	r.raw, err = ipc.Dup(fd)
	check(r.t, err)
	link, err := ipc.New(fd, ipc.Limits{Bytes: 1 << 30, Values: math.MaxInt, Calls: 64})
	check(r.t, err)
	agree(link, worker.Prepare)
	worker.Update.Handle(link, func(worker.Changes) (ipc.None, error) {
		if act := r.onUpdate.Load(); act != nil {
			(*act)()
		}
		return ipc.None{}, nil
	})
	worker.Fetch.Handle(link, func(lists.Download) (f worker.Fetched, _ error) {
		long := strings.Repeat("x", 1<<20)
		f.Warnings, f.Stamp.ETag, f.Failure = []string{long}, long, &lists.Failure{Cause: long}
		return f, nil
	})
	agree(link, worker.Start)
	go func() { _ = link.Run() }()
	r.link = link
	return nil, nil
}

func (r *rig) hangUp() {
	r.link.Close()
	unix.Close(r.raw)
}

// settle returns once the enforcer has dealt with all that was sent, and reports whether it still listens.
func (r *rig) settle() bool {
	_, err := worker.Status.Call(context.Background(), r.link, ipc.None{})
	return !errors.Is(err, ipc.ErrClosed)
}

func (r *rig) ask(requests ...bans.Request) []bans.Ban {
	for _, request := range requests {
		worker.Ban.Send(r.link, request)
	}
	if !r.settle() {
		r.t.Fatal("the link has ended")
	}
	return r.Table.All()
}

func nth(i int) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{100, byte(i >> 16), byte(i >> 8), byte(i)}), 32)
}

func TestAWorkerCannotBanWhatIsProtectedOrWide(t *testing.T) {
	r := newRig(t, func(*limits.Host) {})
	for _, text := range []string{"203.0.113.9/32", "127.0.0.1/32", "::1/128", "0.0.0.0/0", "198.51.100.0/24", "2001:db8::/32", "::ffff:203.0.113.9/128", "2001:db8::1/64"} {
		if made := r.ask(bans.Request{Source: netip.MustParsePrefix(text)}); len(made) > 0 {
			t.Fatalf("asking for %s made %+v", text, made)
		}
	}
	if made := r.ask(bans.Request{Source: stranger}); len(made) != 1 {
		t.Errorf("an ordinary request made %+v", made)
	}
}

func TestTheEnforcerPicksTheLength(t *testing.T) {
	const century = 100 * 365 * 24 * time.Hour
	for _, trusted := range []bool{false, true} {
		r := newRig(t, func(*limits.Host) {})
		r.TrustLengths = trusted
		l := r.Limits.For(stranger.Addr())
		want := l.Ladder[l.ScoreRung-1]
		if trusted {
			want = longestAskedBan
		}
		b := r.ask(bans.Request{Source: stranger, For: century, LeastRung: 99, Cause: bans.Cause{Rule: strings.Repeat("\x1b[2J", 9000)}})[0]
		if b.Expires.Sub(b.Since) != want || b.Count != l.ScoreRung || strings.Contains(b.Reason, "\x1b") || len([]rune(b.Reason)) > bans.MaxReason {
			t.Errorf("trusted %v: %+v", trusted, b)
		}
	}
}

func TestBansAreGrantedWithinARateAndAQuota(t *testing.T) {
	var flood []bans.Request
	for i := range 4 * bansAtOnce {
		flood = append(flood, bans.Request{Source: nth(i)})
	}
	began := time.Now()
	made := len(newRig(t, func(*limits.Host) {}).ask(flood...))
	if most := bansAtOnce + int(time.Since(began).Seconds()*bansPerSecond) + 1; made < bansAtOnce || made > most {
		t.Errorf("%d bans, where the rate allows %d", made, most)
	}
	if made := len(newRig(t, func(h *limits.Host) { h.AutoBans = 10 }).ask(flood[:100]...)); made != 10 {
		t.Errorf("%d bans, where the quota is 10", made)
	}
}

func TestAWorkerIsReadOnlyItsOwnFiles(t *testing.T) {
	r := newRig(t, func(*limits.Host) {})
	if text, err := worker.ReadFile.Call(t.Context(), r.link, filepath.Join(r.StateDir, "bans.db")); err == nil {
		t.Errorf("it got %d bytes of the store", len(text))
	}
	if text, err := worker.ReadFile.Call(t.Context(), r.link, ""); !strings.Contains(string(text), "CERTIFICATE") {
		t.Errorf("it got no certificate: %v", err)
	}
}

func TestAWorkerCannotLiftTheSYNBudgetsUnasked(t *testing.T) {
	r := newRig(t, func(*limits.Host) {})
	lifted := func() (times int) {
		for range 3 * validationsAtOnce {
			if worker.Validation.Send(r.link, true); r.settle() && r.validation.pending() {
				times++
			}
			worker.Validation.Send(r.link, false)
		}
		return times
	}
	if times := lifted(); times > 0 {
		t.Errorf("lifted %d times, with no authority configured", times)
	}
	r.permit(worker.Settings{TLS: certs.Config{ACME: certs.ACME{For: []string{"a.example"}, AgreeTerms: true}}})
	if times := lifted(); times != validationsAtOnce {
		t.Errorf("lifted %d times in a row", times)
	}
}

func TestAValidationDuringAChangeOfModeEndsNoWorker(t *testing.T) {
	r := newRig(t, func(*limits.Host) {})
	r.permit(worker.Settings{TLS: certs.Config{ACME: certs.ACME{For: []string{"a.example"}, AgreeTerms: true}}})
	r.onUpdate.Store(new(func() { worker.Validation.Send(r.link, true) }))
	check(t, r.SetMode(guard.Attack, time.Time{}))
	if !r.settle() || !r.validation.pending() {
		t.Error("the worker was ended, or not heard")
	}
}

func TestAWorkersDatesCanBePrinted(t *testing.T) {
	r, honest := newRig(t, func(*limits.Host) {}), time.Now().Add(-time.Minute).Truncate(time.Second)
	// In UTC, these are in the years -1 and 10000.
	early, late := time.Date(0, 1, 1, 0, 0, 0, 0, time.FixedZone("", 3600)), time.Date(9999, 12, 31, 23, 30, 0, 0, time.FixedZone("", -3600))
	offences := r.ask(bans.Request{Source: stranger, Cause: bans.Cause{Offences: []control.Evidence{{Time: honest}, {Time: early}, {Time: late}}}})[0].Evidence.Offences()
	if len(offences) != 3 || !offences[0].Time.Equal(honest) || offences[1].Time.Year() < 2000 || offences[2].Time.After(time.Now()) {
		t.Errorf("%+v", offences)
	}
}

func TestWhatAWorkerSaysOfAListIsShort(t *testing.T) {
	text, err := json.Marshal(newRig(t, func(*limits.Host) {}).Fetch(t.Context(), lists.Download{}))
	if err != nil || len(text) < 6000 || len(text) > 10_000 {
		t.Errorf("%d bytes: %v", len(text), err)
	}
}

func TestAShortDrainIsOnlyForTheWorkerThatARestartReplaces(t *testing.T) {
	r := newRig(t, func(*limits.Host) {})
	r.estate.Drain = time.Second
	c := r.serving()
	if r.markRetired(c); time.Until(c.deadline) < ordinaryDrain/2 {
		t.Errorf("a later worker has until %v", c.deadline)
	}
}

func TestTheResetKeyOutlivesARestart(t *testing.T) {
	dir := t.TempDir()
	first, err := loadResetKey(dir)
	if again, _ := loadResetKey(dir); err != nil || first != again || first == [32]byte{} {
		t.Errorf("the keys differ, or are empty: %v", err)
	}
}

// Whatever a worker sends, and whatever it answers, the enforcer lives, and only ordinary automatic bans come of it.
func FuzzMessages(f *testing.F) {
	seed := func(kind byte, method string, body any) {
		text, err := json.Marshal(body)
		check(f, err)
		if m, ok := body.(wire.Message); ok {
			text = wire.Encode(m)
		}
		f.Add(append(append([]byte{kind, 0, 0, 0, 0, 0, 0, 0, 1, byte(len(method))}, method...), text...), false)
	}
	seed(0, string(worker.Ban), &bans.Request{Source: stranger, LeastRung: -1, For: -1, Soft: true})
	seed(0, string(worker.Known), stranger.Addr())
	seed(0, string(worker.Flow), worker.FlowChange{Flow: guard.Flow{Remote: netip.AddrPortFrom(stranger.Addr(), 1)}, Proven: true})
	seed(0, string(worker.Events), []events.Tally{{Source: stranger, Kind: 200, Count: 1}, {Source: stranger, Count: math.MaxInt}})
	seed(0, string(worker.Validation), true)
	seed(1, string(worker.ReadFile), "/")
	seed(1, string(worker.Successor), nil)
	seed(1, string(worker.Update), worker.Changes{Mode: guard.Observe})
	f.Add(append([]byte{0x80, 0, 0, 0, 0, 0, 0, 0, 0, 3}, `ban{}`...), true)
	r := newRig(f, func(h *limits.Host) { h.AutoBans = 100 })
	version := r.Allowed.Version()
	f.Fuzz(func(t *testing.T, packet []byte, withFile bool) {
		var rights []byte
		if withFile {
			file, err := ipc.Seal(packet[min(len(packet), 13):])
			check(t, err)
			defer file.Close()
			rights = unix.UnixRights(file...)
		}
		c := r.serving()
		if unix.Sendmsg(r.raw, packet, rights, nil, 0) != nil {
			return
		}
		// The raw descriptor must not keep a link alive that the enforcer has ended.
		if !r.settle() {
			<-c.gone
			r.hangUp()
			r.t = t
			check(t, r.replace(context.Background()))
		}
		now := time.Now()
		for _, b := range r.Table.All() {
			l := r.Limits.For(b.Prefix.Addr())
			if b.Origin != bans.Auto || b.Expires.IsZero() || b.Expires.Sub(b.Since) > slices.Max(l.Ladder) || r.Allowed.Match(now, b.Prefix).Kind != bans.NotAllowed {
				t.Errorf("it made %+v", b)
			}
		}
		for _, e := range r.Journal.Recent(stranger) {
			_ = e.Kind.String()
		}
		if r.Guard.Mode() != guard.Normal || r.Allowed.Version() != version {
			t.Error("the mode or the allow list has changed")
		}
	})
}

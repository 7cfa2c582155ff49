package nft

import (
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/google/nftables"

	"github.com/hv-edge/hv-edge/kernel/internal/layer"
	"github.com/hv-edge/hv-edge/kernel/nettest"
)

func TestMain(m *testing.M) { nettest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// longWrite is a backend that has just been filled, and another program's connection.
type longWrite struct {
	*Backend
	t       *testing.T
	other   *conn
	set     *nftables.Set
	written []layer.Entry
}

func startLongWrite(t *testing.T) *longWrite {
	t.Helper()
	w := &longWrite{t: t}
	must(t, nettest.TempNamespace(t).Do(func() (err error) {
		if w.Backend, err = Open(Slots{}); err == nil {
			w.other, err = dial()
		}
		return err
	}))
	t.Cleanup(func() { must(t, errors.Join(w.Close(), w.other.Close())) })
	must(t, w.Sync(layer.State{}))
	must(t, w.Add(w.fresh(3*chunk)))
	w.set = w.bans.sets[hosts4]
	return w
}

func (w *longWrite) fresh(count int) []layer.Entry {
	for range count {
		n := len(w.written)
		addr := netip.AddrFrom4([4]byte{198, 18, byte(n >> 8), byte(n)})
		w.written = append(w.written, layer.Entry{Prefix: netip.PrefixFrom(addr, 32), Expires: time.Now().Add(time.Hour)})
	}
	return w.written[len(w.written)-count:]
}

// next writes one more chunk, lets meanwhile happen just after it, and reports whether the monitor was unsubscribed.
func (w *longWrite) next(meanwhile func() error) (unsubscribed bool) {
	w.t.Helper()
	must(w.t, w.monitor.withoutEvents(w.conn, func() error {
		unsubscribed = w.monitor.unsubscribed
		return errors.Join(w.conn.transact(w.set, batch(w.fresh(chunk))[hosts4], adding), meanwhile())
	}))
	return unsubscribed
}

func (w *longWrite) tamper() error {
	return w.other.transact(w.set, []element{{addr: w.written[0].Prefix.Addr()}}, deleting)
}

func (w *longWrite) changeAnotherTable() error {
	w.other.AddTable(&nftables.Table{Family: table.Family, Name: "theirs"})
	return w.other.commit()
}

func nothing() error { return nil }

func TestLongWriteArrivesAndTheMonitorResubscribes(t *testing.T) {
	w := startLongWrite(t)
	if !w.next(nothing) {
		t.Error("the monitor stayed subscribed on a quiet host")
	}
	must(t, w.Check())
	if bans, err := w.other.GetSetElements(w.set); err != nil || len(bans) != len(w.written) {
		t.Errorf("read back %d of %d bans: %v", len(bans), len(w.written), err)
	}
	if must(t, w.tamper()); w.Check() == nil {
		t.Error("a change after the write went unnoticed")
	}
}

func TestChangeWhileUnsubscribedIsNoticed(t *testing.T) {
	w := startLongWrite(t)
	w.next(w.tamper)
	if err := w.Check(); !errors.Is(err, errMissedChange) {
		t.Errorf("Check = %v", err)
	}
	if w.next(nothing); w.next(nothing) {
		t.Error("the monitor unsubscribed again")
	}
}

func TestMonitorStaysSubscribedBesideOtherFirewalls(t *testing.T) {
	w := startLongWrite(t)
	must(t, w.changeAnotherTable())
	if w.next(nothing) || w.next(w.changeAnotherTable) {
		t.Error("the monitor unsubscribed")
	}
	must(t, w.Check())
	w.next(w.tamper)
	if w.next(nothing); w.Check() == nil {
		t.Error("a change between two chunks was forgotten")
	}
}

func TestKernelsRefusalIsReported(t *testing.T) {
	w := startLongWrite(t)
	must(t, w.tamper())
	if err := w.tamper(); err == nil {
		t.Error("deleting a missing element succeeded")
	}
}

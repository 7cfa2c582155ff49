package rpc

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

var server = Target{Address: netip.MustParseAddrPort("10.0.0.1:443"), ID: wire.Hash{1}}

// scorer is a stock server's view of one caller.
type scorer struct {
	sync.Mutex
	score, peak float64
	at          time.Time
}

func (s *scorer) add(points float64) {
	s.Lock()
	defer s.Unlock()
	s.score, s.at = max(0, s.score-time.Since(s.at).Seconds()/2)+points, time.Now()
	s.peak = max(s.peak, s.score)
}

func call(t *testing.T, p *StockPacer, reply Reply, failure error) {
	settle, err := p.Admit(t.Context(), server)
	nodetest.Must(t, err)
	settle(reply, failure)
}

func TestRunsThatShareAFolderAreNeverBanned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, stock := t.TempDir(), new(scorer)
		var runs sync.WaitGroup
		for run := range 3 {
			runs.Go(func() {
				for i := range 8 {
					settle, err := NewStockPacer(dir).Admit(t.Context(), server)
					if err != nil {
						t.Error(err)
						return
					}
					time.Sleep(time.Duration(run) * 30 * time.Millisecond)
					if stock.add(1); i%4 == 3 {
						stock.add(5)
						err = new(Failure)
					}
					settle(Reply{From: server}, err)
				}
			})
		}
		if runs.Wait(); stock.peak >= 15 || stock.peak < 9 {
			t.Errorf("the score reached %.1f", stock.peak)
		}
	})
}

func TestBurstThenOneEveryTwoSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, start := NewStockPacer(""), time.Now()
		for range 29 {
			call(t, p, Reply{From: server}, nil)
		}
		if took := time.Since(start).Round(time.Second); took != 39*time.Second {
			t.Errorf("took %v", took)
		}
	})
}

func TestRefusedEnvelopesLeaveRoomForAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, stock := NewStockPacer(""), new(scorer)
		for range 5 {
			call(t, p, Reply{}, StatusError(http.StatusBadRequest))
			stock.add(11)
		}
		if stock.peak >= 15 {
			t.Errorf("the score reached %.1f", stock.peak)
		}
		call(t, p, Reply{}, StatusError(http.StatusTooManyRequests))
		if _, err := p.Admit(t.Context(), server); !errors.Is(err, ErrHeldBack) {
			t.Errorf("during a ban: %v", err)
		}
	})
}

func TestOnlyTheLatestAnswerWaivesPacing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, start := NewStockPacer(""), time.Now()
		for range 1000 {
			call(t, p, Reply{From: server, Lenient: true}, nil)
		}
		if took := time.Since(start); took > 0 {
			t.Errorf("took %v", took)
		}
		for range 15 {
			call(t, p, Reply{From: server}, nil)
		}
		if took := time.Since(start); took < 10*time.Second {
			t.Errorf("took only %v", took)
		}
	})
}

func TestACrashedRunsRequestIsChargedInFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, start := t.TempDir(), time.Now()
		_, err := NewStockPacer(dir).Admit(context.Background(), server)
		nodetest.Must(t, err)
		call(t, NewStockPacer(dir), Reply{}, nil)
		if took := time.Since(start); took < holdTime || took > time.Minute {
			t.Errorf("took %v", took)
		}
	})
}

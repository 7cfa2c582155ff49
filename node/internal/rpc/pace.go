package rpc

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/hv-edge/hv-edge/node/internal/expiring"
	"github.com/hv-edge/hv-edge/node/internal/ledger"
)

const (
	holdTime = ExchangeTimeout + 5*time.Second
	// maxWait is enough to drain any score short of a ban.
	maxWait = 30 * time.Second
	// lenientFor is how long we believe a server that it keeps no such score.
	lenientFor = time.Minute
	maxLenient = 1024
)

// ErrHeldBack means that a request was not sent, and says nothing against its server.
var ErrHeldBack = errors.New("request held back")

type accounts = map[netip.AddrPort]*account

// StockPacer keeps a caller below the score at which stock servers ban it.
// All that share a folder keep one account per server.
type StockPacer struct {
	accounts *ledger.Ledger[accounts]
	lenient  *otter.Cache[netip.AddrPort, bool]
}

// NewStockPacer returns a pacer that keeps its accounts in dir, or in memory without one.
func NewStockPacer(dir string) *StockPacer {
	return &StockPacer{accounts: ledger.Expendable[accounts](dir, "pace", 1), lenient: expiring.New[netip.AddrPort, bool](maxLenient, lenientFor)}
}

// Lenient reports whether the server's own latest answer waived pacing. What
// peer records say of its version counts for nothing: anyone can change that.
func (p *StockPacer) Lenient(address netip.AddrPort) (lenient, known bool) {
	return p.lenient.GetIfPresent(address)
}

// Admit implements Pacer.
func (p *StockPacer) Admit(ctx context.Context, to Target) (settle func(Reply, error), err error) {
	id, held := rand.Uint64(), false
	for !held {
		if lenient, _ := p.Lenient(to.Address); lenient {
			break
		}
		var wait time.Duration
		if err := p.update(to.Address, func(a *account) { wait = a.reserve(id, to.ID) }); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrHeldBack, err)
		}
		if wait > maxWait {
			return nil, fmt.Errorf("%w: the server has had too many from this address, so try again in %v", ErrHeldBack, wait.Round(time.Second))
		}
		if held = wait == 0; !held {
			select {
			case <-time.After(wait):
			case <-ctx.Done():
				return nil, fmt.Errorf("%w: %w", ErrHeldBack, ctx.Err())
			}
		}
	}
	return func(reply Reply, err error) { p.settle(to.Address, id, held, reply, err) }, nil
}

func (p *StockPacer) settle(address netip.AddrPort, id uint64, held bool, reply Reply, err error) {
	_, bare := errors.AsType[StatusError](err)
	answered := err == nil || IsRefusal(err) || bare || reply.Lenient
	if answered {
		p.lenient.Set(address, reply.Lenient)
	}
	if held || answered && !reply.Lenient {
		// If this fails the hold stands, and the next Admit reports the fault.
		_ = p.update(address, func(a *account) { a.settle(id, reply, err) })
	}
}

func (p *StockPacer) update(address netip.AddrPort, change func(*account)) error {
	return p.accounts.Update(func(all *accounts) {
		if *all == nil {
			*all = accounts{}
		}
		now := time.Now()
		maps.DeleteFunc(*all, func(_ netip.AddrPort, a *account) bool {
			if a != nil {
				a.advance(now)
			}
			return a == nil || a.idle()
		})
		if (*all)[address] == nil {
			(*all)[address] = &account{At: now}
		}
		change((*all)[address])
	})
}

package rpc

import (
	"errors"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// A stock server scores each caller's address, and bans it at 15 points.
const (
	ceiling   = 14.5
	pointTime = 2 * time.Second // to drain one point

	costRequest     = 1
	costError       = costRequest + 5
	costBadEnvelope = costRequest + 10
	costBan         = 15 + 30 // drains to the threshold in the minute that a ban lasts

	// A server that took our envelope this recently will take the next.
	provenFor = time.Minute
	// How often to look whether a request in flight has been settled.
	pollTime = 20 * time.Millisecond
)

// account is an upper bound on our score at one server.
type account struct {
	Score    float64   `json:"score"`
	At       time.Time `json:"at"`
	Holds    []hold    `json:"holds,omitempty"`
	Proven   wire.Hash `json:"proven,omitzero"` // the id that last answered
	ProvenAt time.Time `json:"proven_at,omitzero"`
}

// hold is the worst that a request in flight can cost.
type hold struct {
	ID      uint64    `json:"id"`
	Cost    float64   `json:"cost"`
	Expires time.Time `json:"expires"`
}

// advance drains the score, and charges in full for requests that no one settled.
func (a *account) advance(now time.Time) {
	drain := func(points float64, since time.Time) float64 {
		return max(0, points-max(0, float64(now.Sub(since))/float64(pointTime)))
	}
	a.Score, a.At = drain(a.Score, a.At), now
	a.Holds = slices.DeleteFunc(a.Holds, func(h hold) bool {
		// A hold from the future was made before the clock was set back.
		if now.Before(h.Expires) && h.Expires.Sub(now) <= holdTime {
			return false
		}
		a.Score += drain(h.Cost, h.Expires)
		return true
	})
}

func (a *account) idle() bool {
	return a.Score == 0 && len(a.Holds) == 0 && a.At.Sub(a.ProvenAt) > provenFor
}

// reserve holds room for a request to fail without a ban, or says how long to wait.
func (a *account) reserve(id uint64, server wire.Hash) (wait time.Duration) {
	worst := float64(costBadEnvelope)
	if a.Proven == server && a.At.Sub(a.ProvenAt) <= provenFor {
		worst = costError
	}
	held := 0.0
	for _, h := range a.Holds {
		held += h.Cost
	}
	switch excess := a.Score + worst - ceiling; {
	case excess+held <= 0:
		a.Holds = append(a.Holds, hold{id, worst, a.At.Add(holdTime)})
		return 0
	case held > 0 && a.Score+costError <= ceiling:
		return pollTime
	default:
		return max(pollTime, time.Duration(excess*float64(pointTime)))
	}
}

// settle replaces a hold with what the request did cost.
func (a *account) settle(id uint64, reply Reply, err error) {
	a.Holds = slices.DeleteFunc(a.Holds, func(h hold) bool { return h.ID == id })
	if reply.Lenient {
		a.Score = 0
		return
	}
	a.Score = min(costBan, a.Score+cost(err))
	if err == nil {
		a.Proven, a.ProvenAt = reply.From.ID, a.At
	} else if !IsRefusal(err) {
		a.ProvenAt = time.Time{}
	}
}

func cost(err error) float64 {
	failed, _ := errors.AsType[*net.OpError](err)
	switch {
	case err == nil:
		return costRequest
	case failed != nil && failed.Op == "dial":
		return 0
	case errors.Is(err, StatusError(http.StatusTooManyRequests)):
		return costBan
	case errors.Is(err, StatusError(http.StatusBadRequest)):
		return costBadEnvelope
	}
	return costError
}

package rank

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/gauge"
)

// Verdict says what the kernel's RTT and the application's show together.
type Verdict string

// The verdicts.
const (
	Unknown Verdict = "unknown"
	Clean   Verdict = "clean"
	Far     Verdict = "far"
	Lossy   Verdict = "lossy"
	Holding Verdict = "holding"
)

const maxEchoes = 16

func (b *Book) verdict(e gauge.Echo) Verdict {
	switch {
	case e.KernelRTT == 0:
		return Unknown
	case e.Lossy:
		return Lossy
	case e.Idle.Seconds() > b.HoldingFactor*e.KernelRTT.Seconds() && e.Idle > e.KernelRTT+b.HoldingMargin:
		return Holding
	case e.KernelRTT >= b.FarRTT:
		return Far
	}
	return Clean
}

// Heard takes in a round trip.
func (b *Book) Heard(p Peer, e gauge.Echo) {
	b.update(p.ID, func(h *history) {
		rtt := e.RTT
		if e.KernelRTT > 0 { // time spent behind a download is the burst cost's to count
			rtt = min(rtt, max(e.Idle, e.KernelRTT))
		}
		h.Echoes = last(append(h.Echoes, rtt), maxEchoes)
		sorted := slices.Sorted(slices.Values(h.Echoes))
		h.AppRTT = sorted[int(math.Ceil(b.RTTQuantile*float64(len(sorted))))-1]
		h.KernelRTT, h.Verdict = e.KernelRTT, b.verdict(e)
		if h.Verdict != Holding {
			h.Holds = 0
			return
		}
		// One pause holds every cookie sent during it, and counts once.
		if e.Sent.Before(h.heldUntil) {
			return
		}
		h.heldUntil = e.Sent.Add(e.RTT)
		if h.Holds++; h.Holds >= b.Persistence {
			b.demote(h, fmt.Sprintf("held %d echoes in a row, the last for %v on a path of %v",
				h.Holds, e.RTT.Round(time.Millisecond), e.KernelRTT.Round(10*time.Microsecond)))
		}
	})
}

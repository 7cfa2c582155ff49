package rank

import (
	"fmt"
	"math"
	"slices"
	"time"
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

const (
	// The app RTT is this quantile of the latest echoes.
	rttQuantile, maxEchoes = 0.9, 16
	// An echo is held when it passes the kernel's RTT by both of these.
	holdingFactor, holdingMargin = 4, 250 * time.Millisecond

	farRTT = 150 * time.Millisecond
)

func verdictOn(e Echo) Verdict {
	switch {
	case e.KernelRTT == 0:
		return Unknown
	case e.Lossy:
		return Lossy
	case e.Idle.Seconds() > holdingFactor*e.KernelRTT.Seconds() && e.Idle > e.KernelRTT+holdingMargin:
		return Holding
	case e.KernelRTT >= farRTT:
		return Far
	}
	return Clean
}

// Heard takes in a round trip.
func (b *Book) Heard(p Peer, e Echo) {
	b.update(p.ID, func(h *history) {
		rtt := e.RTT
		if e.KernelRTT > 0 { // time spent behind a download is the burst cost's to count
			rtt = min(rtt, max(e.Idle, e.KernelRTT))
		}
		h.Echoes = last(append(h.Echoes, rtt), maxEchoes)
		sorted := slices.Sorted(slices.Values(h.Echoes))
		h.AppRTT = sorted[int(math.Ceil(rttQuantile*float64(len(sorted))))-1]
		h.KernelRTT, h.Verdict = e.KernelRTT, verdictOn(e)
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

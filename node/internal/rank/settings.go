package rank

import (
	"cmp"
	"errors"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/gauge"
)

// Tuning is the settings that users may change. A zero field has its default.
type Tuning struct {
	Persistence int           // offences that demote
	RateFloor   int64         // bytes a second, below which a fetch is hedged
	Patience    time.Duration // for a late server, once others have delivered
	ChurnEvery  time.Duration // also how long a demotion lasts
}

// Check refuses what cannot work.
func (t Tuning) Check() error {
	if t.Persistence < 0 || t.Persistence > maxPersistence || t.RateFloor < 0 || t.Patience < 0 || t.ChurnEvery < 0 {
		return errors.New("ranking settings cannot be negative, nor persistence over 16")
	}
	return nil
}

const maxPersistence = 16

// Settings is every threshold. A zero field has its default.
type Settings struct {
	Tuning
	gauge.Gate
	// Off keeps measuring, but neither orders nor hedges. It is for comparisons.
	Off bool

	// An app RTT is far higher than the kernel's when it passes both of these.
	HoldingFactor float64
	HoldingMargin time.Duration
	FarRTT        time.Duration
	RTTQuantile   float64
	BandQuantile  float64

	// A fetch is critical when its caller's deadline is this near.
	CriticalWithin time.Duration
	CriticalWeight float64 // of missing one, in ordinary excesses
	Hedges         int     // in flight at once
	Preferred      int
	ChurnShare     float64
}

func (s Settings) withDefaults() Settings {
	s.Persistence = cmp.Or(s.Persistence, 3)
	s.RateFloor = cmp.Or(s.RateFloor, 32<<10)
	s.Patience = cmp.Or(s.Patience, time.Second)
	s.ChurnEvery = cmp.Or(s.ChurnEvery, time.Hour)
	s.Length = cmp.Or(s.Length, time.Second)
	s.Spacing = cmp.Or(s.Spacing, 50*time.Millisecond)
	s.HoldingFactor = cmp.Or(s.HoldingFactor, 4)
	s.HoldingMargin = cmp.Or(s.HoldingMargin, 250*time.Millisecond)
	s.FarRTT = cmp.Or(s.FarRTT, 150*time.Millisecond)
	s.RTTQuantile = cmp.Or(s.RTTQuantile, 0.9)
	s.BandQuantile = cmp.Or(s.BandQuantile, 0.99)
	s.CriticalWithin = cmp.Or(s.CriticalWithin, 10*time.Second)
	s.CriticalWeight = cmp.Or(s.CriticalWeight, 10)
	s.Hedges = cmp.Or(s.Hedges, 16)
	s.Preferred = cmp.Or(s.Preferred, 20)
	s.ChurnShare = cmp.Or(s.ChurnShare, 0.2)
	return s
}

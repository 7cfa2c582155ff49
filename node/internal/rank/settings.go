package rank

import (
	"cmp"
	"errors"
	"time"
)

// Tuning is the settings that users may change. A zero field has its default.
type Tuning struct {
	Persistence int           // offences that demote
	RateFloor   int64         // bytes a second, below which a fetch is hedged
	Patience    time.Duration // for a late server, once others have delivered
	ChurnEvery  time.Duration // also how long a demotion lasts
}

// DefaultTuning stands in for zero fields.
var DefaultTuning = Tuning{Persistence: 3, RateFloor: 32 << 10, Patience: time.Second, ChurnEvery: time.Hour}

// Check refuses what cannot work.
func (t Tuning) Check() error {
	if t.Persistence < 0 || t.Persistence > maxPersistence || t.RateFloor < 0 || t.Patience < 0 || t.ChurnEvery < 0 {
		return errors.New("ranking settings cannot be negative, nor persistence over 16")
	}
	return nil
}

const maxPersistence = 16

// Settings adds what only tests change. A zero field has its default.
type Settings struct {
	Tuning
	Gate
	// Hedges is how many may be in flight at once.
	Hedges int
	// Off keeps measuring, but neither orders nor hedges. It is for comparisons.
	Off bool
}

func (s Settings) withDefaults() Settings {
	s.Persistence = cmp.Or(s.Persistence, DefaultTuning.Persistence)
	s.RateFloor = cmp.Or(s.RateFloor, DefaultTuning.RateFloor)
	s.Patience = cmp.Or(s.Patience, DefaultTuning.Patience)
	s.ChurnEvery = cmp.Or(s.ChurnEvery, DefaultTuning.ChurnEvery)
	s.Length = cmp.Or(s.Length, time.Second)
	s.Spacing = cmp.Or(s.Spacing, 50*time.Millisecond)
	s.Hedges = cmp.Or(s.Hedges, 16)
	return s
}

package control

import "time"

// ModeName says how the edge's decisions are applied.
type ModeName string

const (
	// Normal enforces limits and bans.
	Normal ModeName = "normal"
	// Observe decides and reports everything, but drops nothing.
	Observe ModeName = "observe"
	// Attack tightens every limit on strangers.
	Attack ModeName = "attack"
)

// ModeRequest switches the mode.
type ModeRequest struct {
	Mode ModeName `json:"mode"`
	// For is zero to stay in that mode until the daemon stops.
	For time.Duration `json:"for_ns"`
}

// Mode is the mode in force.
type Mode struct {
	Name ModeName `json:"name"`
	// Until, if set, is when the mode called Then takes over.
	Until *time.Time `json:"until"`
	Then  ModeName   `json:"then,omitzero"`
}

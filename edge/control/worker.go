package control

// Worker describes the process that faces the network.
type Worker struct {
	// PID is zero while none serves.
	PID int `json:"pid"`
	// Retired counts the earlier workers that are still finishing their connections.
	Retired int `json:"retired"`
	// Replacements counts the workers that were started in place of another, other than by a restart.
	Replacements int `json:"replacements"`
}

package control

// Service is a server that keeps its own ports. Its counts are since start-up.
type Service struct {
	Name  string   `json:"name"`
	Ports []uint16 `json:"ports"`
	// Slots reports that the kernel enforces its caps and attempt rates.
	Slots bool `json:"slots"`
	// Open is as of the last poll. Connections counts every completed handshake, and Refused those that the kernel then reset.
	Open        int    `json:"open"`
	Connections uint64 `json:"connections"`
	Refused     uint64 `json:"refused"`

	// Detector and Log are empty if no log is read.
	Detector   string `json:"detector"`
	Log        string `json:"log"`
	Lines      uint64 `json:"lines"`
	Understood uint64 `json:"understood"`
	Failures   uint64 `json:"failures"`
	Successes  uint64 `json:"successes"`
	// Both count lines about an address that the kernel never saw. Those behind a trusted proxy are believed.
	Unconfirmed uint64 `json:"unconfirmed"`
	Believed    uint64 `json:"believed"`
}

package control

import "time"

// Certificate describes the one being served.
type Certificate struct {
	// Origin is self-signed, files or acme.
	Origin string `json:"origin"`
	// Names holds its DNS names and IP addresses.
	Names   []string  `json:"names"`
	Expires time.Time `json:"expires"`
	// NextOrder is when the authority will next be asked for one. It is null if that is not planned.
	NextOrder *time.Time `json:"next_order"`
}

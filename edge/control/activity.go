package control

import "net/netip"

// Busiest holds the first few of each list.
type Busiest struct {
	Sources    []Activity `json:"sources"`
	Subnets    []Activity `json:"subnets"`
	NewestBans []Ban      `json:"newest_bans"`
	// Crowd is empty unless something has lately been scarce.
	Crowd []Trait `json:"crowd"`
	// Trend has a value for each of the last 300 seconds, or since the start.
	Trend []Series `json:"trend"`
}

// Activity is the live connections of a source or subnet, and what it has done within its windows.
type Activity struct {
	Prefix      netip.Prefix `json:"prefix"`
	Connections int          `json:"connections"`
	Attempts    int          `json:"attempts"`
	Requests    int          `json:"requests"`
	Place
}

// Trait is something that many of the strangers' requests have in common under pressure.
type Trait struct {
	// Kind is subnet, network, asn, fingerprint, user_agent or path.
	Kind    string `json:"kind"`
	Name    string `json:"name"`
	Percent int    `json:"percent"`
	// Remedy is a command, or the keys of a rule, that would stop those requests.
	Remedy string `json:"remedy"`
}

package control

import "net/netip"

// Busiest holds the first few of each list.
type Busiest struct {
	Sources    []Activity `json:"sources"`
	Subnets    []Activity `json:"subnets"`
	NewestBans []Ban      `json:"newest_bans"`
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

package control

// Site is a set of names with an upstream of its own. Its counts are since the worker started.
type Site struct {
	Names    []string `json:"names"`
	Upstream string   `json:"upstream"`
	// Problem is empty while the upstream serves.
	Problem string `json:"problem"`
	// Certificate is the one that expires first, among those of its names.
	Certificate Certificate `json:"certificate"`
	// Responses are counted by class, 2xx to 5xx, with those that the edge gave itself.
	Responses map[string]uint64 `json:"responses"`
}

// Rule is one of the operator's rules. Its counts are since the worker started.
type Rule struct {
	Name    string `json:"name"`
	Action  string `json:"action"`
	Observe bool   `json:"observe"`
	// Actions counts how often its action was set off, or would have been.
	Matches uint64 `json:"matches"`
	Actions uint64 `json:"actions"`
}

package control

// Share is the state of sharing bans with other hosts.
type Share struct {
	Host      string `json:"host"`
	Bucket    string `json:"bucket"`
	Connected bool   `json:"connected"`
	// Waiting counts bans that are over their host's rate, or have found no room yet.
	Waiting int `json:"waiting"`
	// Refused counts records that were over a cap or unreadable.
	Refused     uint64 `json:"refused"`
	LastRefusal string `json:"last_refusal,omitzero"`
}

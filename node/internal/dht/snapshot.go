package dht

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/peer"
)

// snapshot is what the overlay carries through a restart.
type snapshot struct {
	Self  peer.Record `json:"self"`
	Peers []seenPeer  `json:"peers"`
	Lost  []seenPeer  `json:"lost"`
}

// Snapshot returns the peers and our own record's work, for Restore.
func (o *Overlay) Snapshot() ([]byte, error) {
	saved := snapshot{Self: o.Self.Record(), Lost: o.lost.all()}
	for _, entry := range o.Table.Entries() {
		saved.Peers = append(saved.Peers, seenPeer{entry.Record, entry.Seen})
	}
	return json.Marshal(saved)
}

// Restore takes back a Snapshot, and verifies every record in it again.
func (o *Overlay) Restore(data []byte) error {
	var saved snapshot
	if err := json.Unmarshal(data, &saved); err != nil {
		return fmt.Errorf("saved peers: %w", err)
	}
	now := time.Now()
	if saved.Self.ID == o.Self.Record().ID && saved.Self.Verify(o.Caller.Rules, now) == nil {
		o.Self.Credit(saved.Self.BestOfMonth, now)
		o.Self.Credit(saved.Self.BestOfDay, now)
	}
	for _, s := range saved.Peers {
		if o.Table.Check(&s.Record, now) == nil {
			o.Table.Confirm(s.Record, s.At)
		}
	}
	for _, s := range saved.Lost {
		if o.Table.Check(&s.Record, now) == nil {
			o.lost.add(s.Record, s.At)
		}
	}
	return nil
}

package store

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
)

// The records are the file format: change them only with formatVersion and a migration.

type banRecord struct {
	Origin      string    `json:"origin"`
	Reason      string    `json:"reason,omitzero"`
	Since       time.Time `json:"since"`
	Expires     time.Time `json:"expires,omitzero"`
	Soft        bool      `json:"soft,omitzero"`
	Count       int       `json:"count,omitzero"`
	LastOffence time.Time `json:"last_offence,omitzero"`
}

type allowRecord struct {
	Expires time.Time `json:"expires,omitzero"`
}

func recordOf(now time.Time, b bans.Ban) banRecord {
	return banRecord{
		Origin: b.Origin.String(), Reason: b.Reason, Soft: b.Soft, Count: b.Count,
		Since:       bans.Rebase(now, b.Since).UTC(),
		Expires:     bans.Rebase(now, b.Expires).UTC(),
		LastOffence: bans.Rebase(now, b.LastOffence).UTC(),
	}
}

func (r banRecord) ban(now time.Time, prefix netip.Prefix) (bans.Ban, error) {
	origin, ok := bans.ParseOrigin(r.Origin)
	if !ok {
		return bans.Ban{}, fmt.Errorf("record of %v: unknown origin %q", prefix, r.Origin)
	}
	return bans.Ban{
		Prefix: prefix, Origin: origin, Reason: r.Reason, Soft: r.Soft, Count: r.Count,
		Since:       bans.Rebase(now, r.Since),
		Expires:     bans.Rebase(now, r.Expires),
		LastOffence: bans.Rebase(now, r.LastOffence),
	}, nil
}

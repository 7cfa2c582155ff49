package store

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
)

// The records are the file format: change them only with formatVersion and a migration,
// unless it is to add a key that an older reader can ignore.
// Format 2 added clockRecord, and a checksum to the end of each record.

type banRecord struct {
	Origin      string    `json:"origin"`
	Reason      string    `json:"reason,omitzero"`
	Since       time.Time `json:"since"`
	Expires     time.Time `json:"expires,omitzero"`
	Soft        bool      `json:"soft,omitzero"`
	Count       int       `json:"count,omitzero"`
	LastOffence time.Time `json:"last_offence,omitzero"`

	By          string      `json:"by,omitzero"`
	Evidence    bans.Packed `json:"evidence,omitzero"`
	Dropped     uint64      `json:"dropped,omitzero"`
	LastDropped time.Time   `json:"last_dropped,omitzero"`
}

type allowRecord struct {
	Expires time.Time `json:"expires,omitzero"`
}

func recordOf(clock clockRecord, b bans.Ban) banRecord {
	return banRecord{
		Origin: b.Origin.String(), Reason: b.Reason, Soft: b.Soft, Count: b.Count,
		Since: clock.toStore(b.Since), Expires: clock.toStore(b.Expires), LastOffence: clock.toStore(b.LastOffence),
		By: b.By, Evidence: b.Evidence, Dropped: b.Effect.Dropped, LastDropped: clock.toStore(b.Effect.LastDropped),
	}
}

func decodeBans(clock clockRecord, r row) (found []bans.Ban, err error) {
	prefix, records, err := decode[[]banRecord](r)
	if err != nil {
		return nil, err
	}
	for _, r := range records {
		origin, ok := bans.ParseOrigin(r.Origin)
		if !ok || !origin.Own() || r.Count < 0 {
			return nil, fmt.Errorf("record of %v: origin %.40q, rung %d", prefix, r.Origin, r.Count)
		}
		found = append(found, bans.Ban{
			Prefix: prefix, Origin: origin, Reason: r.Reason, Soft: r.Soft, Count: r.Count,
			Since: clock.fromStore(r.Since), Expires: clock.fromStore(r.Expires), LastOffence: clock.fromStore(r.LastOffence),
			By: r.By, Evidence: r.Evidence, Effect: control.Effect{Dropped: r.Dropped, LastDropped: clock.fromStore(r.LastDropped)},
		})
	}
	return found, nil
}

func decodeAllowed(clock clockRecord, r row) (bans.AllowEntry, error) {
	prefix, record, err := decode[allowRecord](r)
	return bans.AllowByHand(prefix, clock.fromStore(record.Expires)), err
}

// row is a key and its record. A nil value stands for a deletion.
type row struct{ key, value []byte }

func encode[R any](prefix netip.Prefix, record R) (row, error) {
	value, err := json.Marshal(record)
	return row{[]byte(prefix.String()), value}, err
}

func decode[R any](r row) (prefix netip.Prefix, record R, err error) {
	if prefix, err = netip.ParsePrefix(string(r.key)); err != nil || prefix != prefix.Masked() {
		return prefix, record, fmt.Errorf("%.60q is not a prefix", r.key)
	}
	if err := json.Unmarshal(r.value, &record); err != nil {
		return prefix, record, fmt.Errorf("record of %v: %w", prefix, err)
	}
	return prefix, record, nil
}

// checksum covers the key too: one wrong bit there bans or allows someone else.
func (r row) checksum() uint32 {
	return crc32.Update(crc32.ChecksumIEEE(r.key), crc32.IEEETable, r.value)
}

func (r row) sealed() []byte {
	return binary.BigEndian.AppendUint32(r.value[:len(r.value):len(r.value)], r.checksum())
}

func (r row) unsealed() (row, error) {
	end := len(r.value) - crc32.Size
	if content := (row{r.key, r.value[:max(0, end)]}); end >= 0 && content.checksum() == binary.BigEndian.Uint32(r.value[end:]) {
		return content, nil
	}
	return r, errors.New("a record fails its checksum")
}

package worker

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/hv-edge/hv-edge/edge/internal/pass"
	"github.com/hv-edge/hv-edge/edge/internal/share"
)

const passesSuffix = ".passes"

// passKey is the value under HOST.passes.
type passKey struct {
	Version int    `json:"v"`
	Key     []byte `json:"key"`
}

// passSharing is a bucket that also carries the hosts' keys for passes, which the enforcer has no use for.
type passSharing struct {
	share.Bucket
	office *pass.Office
}

// Write renews our key with each heartbeat.
func (p passSharing) Write(ctx context.Context, e share.Entry) error {
	err := p.Bucket.Write(ctx, e)
	if host, beats := strings.CutSuffix(e.Key, share.HeartbeatSuffix); beats && err == nil {
		key := p.office.Key()
		value, _ := json.Marshal(passKey{1, key[:]}) // Bytes always marshal.
		err = p.Bucket.Write(ctx, share.Entry{Key: host + passesSuffix, Value: value})
	}
	return err
}

func (p passSharing) Read(ctx context.Context) ([]share.Entry, error) {
	entries, err := p.Bucket.Read(ctx)
	return slices.DeleteFunc(entries, func(e share.Entry) bool {
		var theirs passKey
		host, isKey := strings.CutSuffix(e.Key, passesSuffix)
		if isKey && json.Unmarshal(e.Value, &theirs) == nil && theirs.Version == 1 && len(theirs.Key) == len(pass.Key{}) {
			p.office.Accept(host, pass.Key(theirs.Key))
		}
		return isKey
	}), err
}

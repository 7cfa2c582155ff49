package node

import (
	"errors"
	"io"

	"github.com/hv-edge/hv-edge/node/internal/store"
)

// Drain says how far the hand-over of a node's buckets has come.
type Drain struct {
	Started bool `json:"started"`
	Done    bool `json:"done"`
	Buckets int  `json:"buckets"`
	Placed  int  `json:"placed"`
	// Copies is the fewest that a placed bucket has elsewhere: 3, unless there are fewer other servers.
	Copies   int        `json:"copies"`
	Unplaced []Unplaced `json:"unplaced"` // the first 1,000, once Done
}

// Unplaced is a bucket that some keeper lacks after a drain.
type Unplaced struct {
	Bucket string `json:"bucket"`
	Copies int    `json:"copies"` // that other servers have signed for
	Cause  string `json:"cause"`
}

var errMining = errors.New("the node is still mining its identity")

// StartDrain takes the node out of the network until Rejoin or a restart, and starts
// to hand every bucket to the servers that keep it then. It deletes nothing.
func (n *Node) StartDrain() error {
	m := n.member.Load()
	if m == nil {
		return errMining
	}
	m.Repair.Drain()
	return nil
}

// Rejoin ends a drain.
func (n *Node) Rejoin() {
	if m := n.member.Load(); m != nil {
		m.Repair.Rejoin()
	}
}

// Drain reports on the latest drain.
func (n *Node) Drain() (Drain, error) {
	m := n.member.Load()
	if m == nil {
		return Drain{}, errMining
	}
	p := m.Repair.Progress()
	d := Drain{p.Started, p.Done, p.Buckets, p.Placed, p.Copies, []Unplaced{}}
	for _, u := range p.Unplaced {
		d.Unplaced = append(d.Unplaced, Unplaced{u.Location.ID.String(), u.Copies, u.Cause.Error()})
	}
	return d, p.Err
}

// Evicted is what the quota has removed.
type Evicted struct {
	Buckets int64 `json:"buckets"`
	Posts   int64 `json:"posts"`
	Bytes   int64 `json:"bytes"`
}

func evictedOf(u store.Usage) Evicted { return Evicted{u.Locations, u.Posts, u.Bytes} }

// SetQuota changes the quota, and evicts down to it. The file then shrinks: at
// once if up to 256 MiB are left, and otherwise starting within a minute.
func (n *Node) SetQuota(bytes int64) (Evicted, error) {
	if bytes <= 0 {
		return Evicted{}, errors.New("the quota must be positive")
	}
	before := n.state.Store.Evicted()
	err := n.state.Store.SetQuota(bytes)
	return evictedOf(n.state.Store.Evicted().Minus(before)), err
}

// StorePath returns the name of the file that Snapshot stands for.
func (n *Node) StorePath() string { return n.state.Store.Path() }

// Snapshot gives use the store's file as it is at one moment, while the node goes on.
func (n *Node) Snapshot(use func(size int64, content io.WriterTo) error) error {
	return n.state.Store.Snapshot(use)
}

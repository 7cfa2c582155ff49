package dht

import (
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	maxLost  = 64
	lostTime = 24 * time.Hour
)

// seenPeer is a peer and when it was last in touch.
type seenPeer struct {
	Record peer.Record `json:"record"`
	At     time.Time   `json:"at"`
}

// lostPeers are evicted peers, which we call now and then. Without that, the
// halves of a split network would never find each other again.
type lostPeers struct {
	mu    sync.Mutex
	peers []seenPeer // the next to call first
}

func (l *lostPeers) add(record peer.Record, at time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.peers = append(l.peers[max(0, len(l.peers)-maxLost+1):], seenPeer{record, at})
}

func (l *lostPeers) remove(id wire.Hash) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.peers = slices.DeleteFunc(l.peers, func(s seenPeer) bool { return s.Record.ID == id })
}

// next takes the peers in turn.
func (l *lostPeers) next(now time.Time) (peer.Record, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.peers = slices.DeleteFunc(l.peers, func(s seenPeer) bool { return now.Sub(s.At) > lostTime })
	if len(l.peers) == 0 {
		return peer.Record{}, false
	}
	first := l.peers[0]
	l.peers = append(l.peers[1:], first)
	return first.Record, true
}

func (l *lostPeers) all() []seenPeer {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.peers)
}

package upstream

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/fair"
)

const lookAgainAfter = 250 * time.Millisecond

var errNoSocket = errors.New("no socket came free")

// Sockets bounds the links of several proxies together.
type Sockets struct {
	// room holds a token for each link in use.
	room    chan struct{}
	waiting atomic.Int64
	// idle counts the resting links, and pools the pools that hold them.
	idle, pools atomic.Int64
}

// NewSockets makes further requests wait while that many are in use.
func NewSockets(most int) *Sockets { return &Sockets{room: make(chan struct{}, most)} }

// Use returns how many are in use.
func (s *Sockets) Use() control.Fill { return control.Fill{Used: len(s.room), Limit: cap(s.room)} }

// Fill is the share that is in use.
func (s *Sockets) Fill() float64 { return float64(len(s.room)) / float64(cap(s.room)) }

// Sharer is a client that competes for sockets.
type Sharer interface {
	// MakeRoom reports whether it has had another request give up its socket.
	MakeRoom() bool
	TookSocket()
}

func (s *Sockets) take(c Client) (err error) {
	select {
	case s.room <- struct{}{}:
	default:
		err = s.await(c)
	}
	if err == nil {
		c.TookSocket()
	}
	return err
}

// await stands in line only while it is due a socket, so that no one else takes the one that was freed for it.
func (s *Sockets) await(c Client) error {
	s.waiting.Add(1)
	defer s.waiting.Add(-1)
	for range fair.LongestWait / lookAgainAfter {
		var room chan struct{}
		if len(s.room) < cap(s.room) || c.MakeRoom() {
			room = s.room
		}
		select {
		case room <- struct{}{}:
			return nil
		case <-c.Context().Done():
			return c.Context().Err()
		case <-time.After(lookAgainAfter):
		}
	}
	return errNoSocket
}

func (s *Sockets) free() { <-s.room }

// mayRest reports whether a pool that holds that many links may keep another. One busy upstream cannot crowd out the others.
func (s *Sockets) mayRest(held int) bool {
	most := int64(min(pooled, cap(s.room)))
	return s.idle.Load() < most || int64(held) < most/(s.pools.Load()+1)
}

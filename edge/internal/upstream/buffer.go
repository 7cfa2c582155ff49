package upstream

import (
	"io"
	"sync"
	"sync/atomic"
)

type (
	smallBuffer [32 << 10]byte
	largeBuffer [256 << 10]byte
)

// Stalled transfers keep their buffers, so only this many get a large one.
const mostLarge = 32

var (
	spareSmall = sync.Pool{New: func() any { return new(smallBuffer) }}
	spareLarge = sync.Pool{New: func() any { return new(largeBuffer) }}
	largeInUse atomic.Int32
)

// copyBuffer carries one body. It is large while the body comes fast, which saves system calls on both sides.
type copyBuffer struct {
	small *smallBuffer
	large *largeBuffer
	last  int
}

// read returns bytes that are valid until the next call.
func (b *copyBuffer) read(from io.Reader) (data []byte, err error) {
	switch fast := b.last >= len(smallBuffer{}); {
	case fast && b.large == nil:
		if largeInUse.Add(1) <= mostLarge {
			b.large = spareLarge.Get().(*largeBuffer)
		} else {
			largeInUse.Add(-1)
		}
	case !fast:
		b.shrink()
	}
	if b.small == nil {
		b.small = spareSmall.Get().(*smallBuffer)
	}
	if data = b.small[:]; b.large != nil {
		data = b.large[:]
	}
	b.last, err = from.Read(data)
	return data[:b.last], err
}

func (b *copyBuffer) shrink() {
	if b.large != nil {
		spareLarge.Put(b.large)
		largeInUse.Add(-1)
		b.large = nil
	}
}

func (b *copyBuffer) release() {
	if b.shrink(); b.small != nil {
		spareSmall.Put(b.small)
	}
}

package bpf

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

const wordBytes = 8

// sharedMemory is an array map, mapped into this process. The program reads it
// while we write, so every write is of one whole word.
type sharedMemory struct {
	mapping []byte
	words   []uint64
	// sum is what the words add up to, unless someone else has written to them.
	sum uint64
}

// share maps a new, zeroed array. The library's own mapping has no atomic writes.
func share(array *ebpf.Map) (*sharedMemory, error) {
	size := int(array.ValueSize()) * int(array.MaxEntries())
	mapping, err := unix.Mmap(array.FD(), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map %v into memory: %w", array, err)
	}
	words := unsafe.Slice((*uint64)(unsafe.Pointer(unsafe.SliceData(mapping))), size/wordBytes)
	return &sharedMemory{mapping: mapping, words: words}, nil
}

func (m *sharedMemory) store(at int, word uint64) {
	if old := m.words[at]; old != word {
		m.sum += word - old
		atomic.StoreUint64(&m.words[at], word)
	}
}

func (m *sharedMemory) actualSum() (sum uint64) {
	for _, word := range m.words {
		sum += word
	}
	return sum
}

func (m *sharedMemory) isIntact() bool {
	return m.sum == m.actualSum()
}

// accept takes the present contents as ours.
func (m *sharedMemory) accept() {
	m.sum = m.actualSum()
}

func (m *sharedMemory) close() error {
	if m == nil || m.mapping == nil {
		return nil
	}
	mapping := m.mapping
	m.mapping, m.words = nil, nil
	return unix.Munmap(mapping)
}

package bpf

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

const (
	wordBytes = 8
	// Reading more at each check would be most of an idle daemon's work.
	chunkWords = 256 << 10 / wordBytes
)

// sharedMemory is an array map, mapped into this process. The program reads it
// while we write, so every write is of one whole word.
type sharedMemory struct {
	mapping []byte
	words   []uint64
	// sums are what each chunk adds up to, unless someone else has written to it.
	sums      []uint64
	nextChunk int
}

// mapShared maps the whole of a new, zeroed array. The library's own mapping has no atomic writes.
func mapShared(array *ebpf.Map) (*sharedMemory, error) {
	return mapFirst(array, int(array.MaxEntries()))
}

// mapFirst maps an array's first entries. Call resetSums unless they are all zero.
func mapFirst(array *ebpf.Map, entries int) (*sharedMemory, error) {
	size := int(array.ValueSize()) * entries
	mapping, err := unix.Mmap(array.FD(), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map %v into memory: %w", array, err)
	}
	words := unsafe.Slice((*uint64)(unsafe.Pointer(unsafe.SliceData(mapping))), size/wordBytes)
	return &sharedMemory{mapping: mapping, words: words, sums: make([]uint64, (len(words)-1)/chunkWords+1)}, nil
}

func (m *sharedMemory) store(at int, word uint64) {
	if old := m.words[at]; old != word {
		m.sums[at/chunkWords] += word - old
		atomic.StoreUint64(&m.words[at], word)
	}
}

func (m *sharedMemory) actualSum(chunk int) (sum uint64) {
	for _, word := range m.words[chunk*chunkWords : min((chunk+1)*chunkWords, len(m.words))] {
		sum += word
	}
	return sum
}

// isIntact checks one chunk, and the next one next time.
func (m *sharedMemory) isIntact() bool {
	if m.sums[m.nextChunk] != m.actualSum(m.nextChunk) {
		return false
	}
	m.nextChunk = (m.nextChunk + 1) % len(m.sums)
	return true
}

// resetSums takes the present contents as correct.
func (m *sharedMemory) resetSums() {
	for chunk := range m.sums {
		m.sums[chunk] = m.actualSum(chunk)
	}
}

func (m *sharedMemory) close() error {
	if m == nil || m.mapping == nil {
		return nil
	}
	mapping := m.mapping
	m.mapping, m.words = nil, nil
	return unix.Munmap(mapping)
}

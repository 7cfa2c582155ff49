package diskfile

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"os"
)

// bbolt's file format, version 2.
const (
	// A page's header is its id (8 bytes), kind (2), count (2) and further pages (4).
	headerSize = 16
	// A branch's element is its key's offset and size (4 each) and a page (8).
	// A leaf's is its flags, its key's offset, and the sizes of key and value (4 each).
	elementSize = 16
	// A bucket's value is its root page (8) and a counter (8). With no root, its one page follows.
	bucketSize = 16
	metaSize   = 64

	branchPage, leafPage, freelistPage = 0x01, 0x02, 0x10
	bucketFlag                         = 0x01
)

var native = binary.NativeEndian

// meta is what a meta page says.
type meta struct{ pageSize, root, freelist, pages, transaction uint64 }

func readMeta(file *os.File, offset uint64) (m meta) {
	var page [headerSize + metaSize]byte
	_, err := file.ReadAt(page[:], int64(offset))
	b, sum := page[headerSize:], fnv.New64a()
	if sum.Write(b[:56]); err != nil || sum.Sum64() != native.Uint64(b[56:]) {
		return m
	}
	return meta{uint64(native.Uint32(b[8:])), native.Uint64(b[16:]), native.Uint64(b[32:]), native.Uint64(b[40:]), native.Uint64(b[48:])}
}

// walk reads each page that the file refers to, once, and steps over those that are damaged.
type walk struct {
	meta
	file   *os.File
	budget int64
	visit  func(bucket string, key, value []byte)

	claimed []bool
	queue   []reference
	// fault is the first thing that was wrong.
	fault error
}

type reference struct {
	page   uint64
	bucket string
}

// check proves, as far as it reads, that pages are whole and that none has two uses.
func check(file *os.File, budget int64) error {
	return walkFile(file, budget, func(string, []byte, []byte) {})
}

// SalvageBolt visits each row on the pages that can still be read. A row may be wrong, so it needs a checksum of its own.
func SalvageBolt(path string, visit func(bucket string, key, value []byte)) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := walkFile(file, math.MaxInt64, visit); !errors.Is(err, ErrBoltDamaged) {
		return err
	}
	return nil
}

func walkFile(file *os.File, budget int64, visit func(bucket string, key, value []byte)) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	w := &walk{meta: readMeta(file, 0), file: file, budget: budget, visit: visit}
	if second := readMeta(file, cmp.Or(w.pageSize, uint64(os.Getpagesize()))); second.transaction > w.transaction {
		w.meta = second
	}
	if w.pageSize < headerSize+metaSize {
		return fmt.Errorf("%w: both meta pages are unreadable", ErrBoltDamaged)
	}
	if held := uint64(info.Size()) / w.pageSize; held < w.pages {
		w.note(held, "is cut off")
		w.pages = held
	}
	w.claimed = make([]bool, w.pages)
	for w.queue = []reference{{page: w.root}}; len(w.queue) > 0 && w.budget > 0; w.queue = w.queue[1:] {
		if page := w.read(w.queue[0].page); page != nil {
			w.follow(w.queue[0], page)
		}
	}
	w.readFreelist()
	return w.fault
}

func (w *walk) note(page uint64, what string) {
	w.fault = cmp.Or(w.fault, fmt.Errorf("%w: page %d %s", ErrBoltDamaged, page, what))
}

func (w *walk) claim(page uint64) bool {
	if page < 2 || page >= w.pages || w.claimed[page] {
		w.note(page, "is out of range, or has two uses")
		return false
	}
	w.claimed[page] = true
	return true
}

// read returns a page with those that continue it, or nil.
func (w *walk) read(id uint64) []byte {
	if !w.claim(id) {
		return nil
	}
	page := make([]byte, w.pageSize)
	if _, err := w.file.ReadAt(page, int64(id*w.pageSize)); err != nil || native.Uint64(page) != id {
		w.note(id, "is unreadable")
		return nil
	}
	further := uint64(native.Uint32(page[12:]))
	if further >= w.pages-id {
		w.note(id, "runs past the end")
		return nil
	}
	for next := range further {
		if !w.claim(id + 1 + next) {
			return nil
		}
	}
	page = append(page, make([]byte, further*w.pageSize)...)
	if _, err := w.file.ReadAt(page[w.pageSize:], int64((id+1)*w.pageSize)); err != nil {
		w.note(id, "is unreadable")
		return nil
	}
	w.budget -= int64(len(page))
	return page
}

func kindAndCount(page []byte) (kind uint16, count uint64) {
	return native.Uint16(page[8:]), uint64(native.Uint16(page[10:]))
}

func (w *walk) follow(at reference, page []byte) {
	kind, count := kindAndCount(page)
	if kind != leafPage && (kind != branchPage || count == 0) || headerSize+count*elementSize > uint64(len(page)) {
		w.note(at.page, "is neither a branch nor a leaf")
		return
	}
	for i := range count {
		element := page[headerSize+i*elementSize:]
		field := func(n int) uint64 { return uint64(native.Uint32(element[4*n:])) }
		if kind == branchPage {
			w.queue = append(w.queue, reference{native.Uint64(element[8:]), at.bucket})
			if field(1) == 0 || field(0)+field(1) > uint64(len(element)) {
				w.note(at.page, "has a key that lies outside it")
			}
			continue
		}
		start, middle, end := field(1), field(1)+field(2), field(1)+field(2)+field(3)
		if start == middle || end > uint64(len(element)) {
			w.note(at.page, "has a row that lies outside it")
			continue
		}
		// Our stores keep buckets in the root, and rows in those.
		switch key, value, isBucket := element[start:middle], element[middle:end], field(0)&bucketFlag != 0; {
		case isBucket != (at.bucket == ""):
			w.note(at.page, "mixes rows and buckets")
		case isBucket:
			w.enter(reference{at.page, string(key)}, value)
		default:
			w.visit(at.bucket, key, value)
		}
	}
}

func (w *walk) enter(at reference, bucket []byte) {
	switch {
	case len(bucket) >= bucketSize && native.Uint64(bucket) != 0:
		w.queue = append(w.queue, reference{native.Uint64(bucket), at.bucket})
	case len(bucket) >= bucketSize+headerSize && native.Uint16(bucket[bucketSize+8:]) == leafPage && native.Uint64(bucket[bucketSize:]) == 0:
		w.follow(at, bucket[bucketSize:])
	default:
		w.note(at.page, "has a broken bucket")
	}
}

// readFreelist makes sure that no write will take a page that is in use.
func (w *walk) readFreelist() {
	page := w.read(w.freelist)
	if page == nil {
		return
	}
	kind, count := kindAndCount(page)
	ids := page[headerSize:]
	if count == math.MaxUint16 {
		count, ids = native.Uint64(ids), ids[8:]
	}
	if kind != freelistPage || count > uint64(len(ids)/8) {
		w.note(w.freelist, "is not the list of free pages")
		return
	}
	for i := range count {
		w.claim(native.Uint64(ids[8*i:]))
	}
}

package history

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"iter"
	"math"
	"net/netip"

	"github.com/hv-edge/hv-edge/edge/control"
)

// A file is a line with its format, and then blocks. This is the format: change it only with the version.
//
//	mark, then the length and the CRC-32C of the rest, in 4 bytes each
//	varints: the earliest and latest second, and the lengths of the keys and the rows
//	keys   each record's prefix, so that a search reads nothing else
//	rows   each record's length, and its other fields as varints
//	texts  each different text once, after its length; rows refer to them by number
const (
	mark         = "\xffHVB"
	frameBytes   = len(mark) + 8
	blockRecords = 4096
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type block struct {
	first, last       int64
	keys, rows, texts []byte
}

// encode returns one block.
func encode(records []control.Record) []byte {
	first, last := int64(math.MaxInt64), int64(0)
	for i := range records {
		second := max(0, records[i].Time.Unix())
		first, last = min(first, second), max(last, second)
	}
	c := coder{base: first, numbers: map[string]uint64{"": 0}}
	var keys, rows []byte
	for i := range records {
		c.row = c.row[:0]
		c.record(&records[i])
		keys, rows = appendKey(keys, records[i].Prefix), appendSized(rows, c.row)
	}
	out := append([]byte(mark), make([]byte, 8)...)
	for _, n := range []int64{first, last, int64(len(keys)), int64(len(rows))} {
		out = binary.AppendUvarint(out, uint64(n))
	}
	out = append(append(append(out, keys...), rows...), c.newTexts...)
	binary.LittleEndian.PutUint32(out[len(mark):], uint32(len(out)-frameBytes))
	binary.LittleEndian.PutUint32(out[len(mark)+4:], crc32.Checksum(out[frameBytes:], castagnoli))
	return out
}

// blocks yields the intact blocks. After a torn or damaged one, it goes on at the next mark.
func blocks(data []byte) iter.Seq[block] {
	return func(yield func(block) bool) {
		for {
			var found bool
			if _, data, found = bytes.Cut(data, []byte(mark)); !found || len(data) < 8 {
				return
			}
			size, sum, rest := uint64(binary.LittleEndian.Uint32(data)), binary.LittleEndian.Uint32(data[4:]), data[8:]
			if size > uint64(len(rest)) || crc32.Checksum(rest[:size], castagnoli) != sum {
				continue
			}
			body := rest[:size]
			b := block{first: int64(takeNumber(&body)), last: int64(takeNumber(&body))}
			keyBytes, rowBytes := takeNumber(&body), takeNumber(&body)
			b.keys, b.rows = take(&body, keyBytes), take(&body, rowBytes)
			if b.texts, data = body, rest[size:]; !yield(b) {
				return
			}
		}
	}
}

// each visits the records that overlap prefix, or all for the zero prefix. It reuses the record.
func (b block) each(prefix netip.Prefix, visit func(*control.Record) bool) bool {
	var c *coder
	var r control.Record
	keys, rows, skip := b.keys, b.rows, 0
	for near := nearTo(prefix); len(keys) > 0; {
		size := keySize(keys[0])
		if size > len(keys) {
			break
		}
		key := keys[:size]
		if keys = keys[size:]; !near.mayOverlap(key) {
			skip++
			continue
		}
		if c == nil {
			c = &coder{base: b.first, texts: splitTexts(b.texts)}
		}
		rows = skipRows(rows, skip)
		c.row, skip = take(&rows, takeNumber(&rows)), 0
		r = control.Record{}
		r.Prefix = readKey(key)
		if c.record(&r); (!prefix.IsValid() || prefix.Overlaps(r.Prefix)) && !visit(&r) {
			return false
		}
	}
	return true
}

func skipRows(rows []byte, n int) []byte {
	at := 0
	for ; n > 0 && at < len(rows); n-- {
		if size := rows[at]; size < 0x80 {
			at += 1 + int(size)
		} else {
			rest := rows[at:]
			take(&rest, takeNumber(&rest))
			at = len(rows) - len(rest)
		}
	}
	return rows[min(at, len(rows)):]
}

func appendSized(to, data []byte) []byte {
	return append(binary.AppendUvarint(to, uint64(len(data))), data...)
}

// take and takeNumber give what there is of data that ends too soon.
func take(data *[]byte, size uint64) []byte {
	taken := (*data)[:min(size, uint64(len(*data)))]
	*data = (*data)[len(taken):]
	return taken
}

func takeNumber(data *[]byte) uint64 {
	// Nearly all have one byte or two.
	if d := *data; len(d) > 0 && d[0] < 0x80 {
		*data = d[1:]
		return uint64(d[0])
	} else if len(d) > 1 && d[1] < 0x80 {
		*data = d[2:]
		return uint64(d[0]&0x7f) | uint64(d[1])<<7
	}
	n, size := binary.Uvarint(*data)
	if size <= 0 {
		size = len(*data)
	}
	*data = (*data)[size:]
	return n
}

package history

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"iter"
	"math"
	"math/bits"
	"net/netip"
	"time"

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

	// A key's first byte is 0 for no prefix, or one of these plus its length.
	key4, key6 = 1, 64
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

func appendKey(keys []byte, p netip.Prefix) []byte {
	if !p.IsValid() {
		return append(keys, 0)
	}
	tag := byte(key6 + p.Bits())
	if p.Addr().Is4() {
		tag = byte(key4 + p.Bits())
	}
	return append(append(keys, tag), p.Addr().AsSlice()[:keySize(tag)-1]...)
}

func keySize(tag byte) int {
	switch {
	case tag == 0:
		return 1
	case tag < key6:
		return 1 + 4
	case tag <= key6+64:
		return 1 + 8
	default:
		return 1 + 16
	}
}

func readKey(key []byte) netip.Prefix {
	switch {
	case key[0] == 0:
		return netip.Prefix{}
	case key[0] < key6:
		return netip.PrefixFrom(netip.AddrFrom4([4]byte(key[1:])), int(key[0]-key4))
	default:
		var addr [16]byte
		copy(addr[:], key[1:])
		return netip.PrefixFrom(netip.AddrFrom16(addr), int(key[0]-key6))
	}
}

// near is the first 64 bits of a wanted prefix, by which most keys are turned down unread.
type near struct {
	all, is4 bool
	top      uint64
	bits     int
}

func nearTo(p netip.Prefix) near {
	return near{!p.IsValid(), p.Addr().Is4(), binary.BigEndian.Uint64(append(p.Addr().AsSlice(), make([]byte, 8)...)), p.Bits()}
}

func (n *near) mayOverlap(key []byte) bool {
	switch {
	case len(key) == 1+4 && n.is4:
		return bits.LeadingZeros64(uint64(binary.BigEndian.Uint32(key[1:]))<<32^n.top) >= min(n.bits, int(key[0]-key4))
	case len(key) > 1+4 && !n.is4:
		return bits.LeadingZeros64(binary.BigEndian.Uint64(key[1:])^n.top) >= min(n.bits, int(key[0]-key6), 64)
	}
	return n.all
}

// coder writes a row if it has numbers, and otherwise reads one, so that the two cannot disagree.
type coder struct {
	base int64
	row  []byte

	numbers  map[string]uint64
	newTexts []byte
	texts    []string
}

func (c *coder) record(r *control.Record) {
	c.time(&r.Time)
	c.text(&r.Event, &r.Reason)
	number(c, &r.Count)
	// Most records are sums, which end here.
	if c.numbers == nil && len(c.row) == 0 || c.numbers != nil && isSum(r) {
		return
	}
	c.text(&r.Origin, &r.By, &r.Service)
	c.time(&r.Expires)
	number(c, &r.Rung)
	c.flag(&r.Soft)
	c.flag(&r.Known)
	pieces := len(r.Evidence)
	if number(c, &pieces); c.numbers == nil && pieces > 0 {
		r.Evidence = make([]control.Evidence, min(pieces, len(c.row)))
	}
	for i := range r.Evidence {
		e := &r.Evidence[i]
		c.time(&e.Time)
		c.text(&e.Service, &e.Rule, &e.Detail, &e.Method, &e.Path, &e.Sent, &e.Line, &e.UserAgent, &e.Fingerprint)
		number(c, &e.Count)
		number(c, &e.Port)
		c.milliseconds(&e.KernelRTT)
		c.milliseconds(&e.AppRTT)
	}
}

func isSum(r *control.Record) bool {
	return r.Origin == "" && r.By == "" && r.Service == "" && r.Expires.IsZero() && r.Rung == 0 && !r.Soft && !r.Known && len(r.Evidence) == 0
}

// swap writes n, or returns what it has read and true.
func (c *coder) swap(n uint64) (uint64, bool) {
	if c.numbers == nil {
		return takeNumber(&c.row), true
	}
	c.row = binary.AppendUvarint(c.row, n)
	return 0, false
}

func number[N int | uint64](c *coder, field *N) {
	if n, read := c.swap(uint64(*field)); read {
		*field = N(n)
	}
}

func (c *coder) flag(field *bool) {
	var set uint64
	if *field {
		set = 1
	}
	if n, read := c.swap(set); read {
		*field = n != 0
	}
}

func (c *coder) milliseconds(field *float64) {
	if n, read := c.swap(uint64(math.Round(*field * 1000))); read {
		*field = float64(n) / 1000
	}
}

// time is 0 for none, and otherwise one more than the seconds from the block's first, with the sign in the last bit.
func (c *coder) time(field *time.Time) {
	var code uint64
	if c.numbers != nil && !field.IsZero() {
		offset := field.Unix() - c.base
		code = uint64(offset<<1^offset>>63) + 1
	}
	if n, read := c.swap(code); read && n > 0 {
		*field = time.Unix(c.base+(int64((n-1)>>1)^-int64((n-1)&1)), 0).UTC()
	}
}

func (c *coder) text(fields ...*string) {
	for _, field := range fields {
		if c.numbers == nil {
			if n := takeNumber(&c.row); n < uint64(len(c.texts)) {
				*field = c.texts[n]
			}
			continue
		}
		n, known := c.numbers[*field]
		if !known {
			n = uint64(len(c.numbers))
			c.numbers[*field], c.newTexts = n, appendSized(c.newTexts, []byte(*field))
		}
		c.swap(n)
	}
}

// splitTexts makes one string, which the texts share.
func splitTexts(data []byte) []string {
	const usualLength = 16
	whole, texts := string(data), make([]string, 1, 8+len(data)/usualLength)
	for len(data) > 0 {
		size := len(take(&data, takeNumber(&data)))
		end := len(whole) - len(data)
		texts = append(texts, whole[end-size:end])
	}
	return texts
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

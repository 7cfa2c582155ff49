package web

import (
	"slices"
	"testing"
)

type recordedWrites []string

func (r *recordedWrites) Write(p []byte) (int, error) {
	*r = append(*r, string(p))
	return len(p), nil
}

func TestHeldRecordsLeaveTogetherAndInOrder(t *testing.T) {
	var b recordBatch
	var sent recordedWrites
	write := func(record string) {
		_, err := b.write(&sent, []byte(record))
		check(t, err)
	}
	write("a")
	b.hold()
	write("b")
	write("c")
	check(t, b.release(&sent))
	write("d")
	if !slices.Equal(sent, []string{"a", "bc", "d"}) {
		t.Errorf("sent %q", sent)
	}
}

package wire

import (
	"net/netip"
	"reflect"
	"testing"
	"time"
)

type sample struct {
	number   int
	yes, no  bool
	share    float64
	at       time.Time
	text     string
	prefixes []netip.Prefix
	addr     *netip.Addr
}

func (s *sample) Code(c *Coder) {
	Int(c, &s.number)
	c.Bool(&s.no, &s.yes)
	c.Float(&s.share)
	c.Time(&s.at)
	c.Text(&s.text)
	Slice(c, &s.prefixes, 3, (*Coder).Prefix)
	Optional(c, &s.addr, (*Coder).Addr)
}

var full = sample{
	number: -300, yes: true, share: 0.25, at: time.Date(8000, 1, 2, 3, 4, 5, 6000, time.UTC), text: "\xff\x00é",
	prefixes: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24"), {}, netip.MustParsePrefix("2001:db8::/64")},
	addr:     new(netip.MustParseAddr("::ffff:192.0.2.1")),
}

func TestAMessageArrivesAsItWasSent(t *testing.T) {
	for _, sent := range []sample{{}, full} {
		var got sample
		if err := Decode(Encode(&sent), &got); err != nil || !reflect.DeepEqual(got, sent) {
			t.Errorf("%+v arrived as %+v: %v", sent, got, err)
		}
	}
}

func TestAMessageOfAnotherLengthIsMalformed(t *testing.T) {
	data := Encode(&full)
	bad := [][]byte{append(Encode(&full), 0), Encode(&sample{prefixes: make([]netip.Prefix, 4)})}
	for n := range data {
		bad = append(bad, data[:n])
	}
	for _, data := range bad {
		if Decode(data, new(sample)) == nil {
			t.Errorf("%x was taken", data)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(Encode(&full))
	f.Fuzz(func(t *testing.T, data []byte) {
		var got sample
		if Decode(data, &got) == nil && (len(got.prefixes) > 3 || len(got.text) > len(data)) {
			t.Errorf("%x grew into %+v", data, got)
		}
	})
}

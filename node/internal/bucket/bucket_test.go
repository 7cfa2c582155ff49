package bucket

import (
	"encoding/json"
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func TestUpstreamLocations(t *testing.T) {
	var v struct {
		Derived struct {
			Locations []struct {
				Timestamp wire.Millis
				Want      Location `json:"bucket_location"`
			} `json:"location_id"`
		}
	}
	nodetest.Upstream(t, "post-vectors.json", &v)
	for _, c := range v.Derived.Locations {
		if got := At(c.Want.Type, c.Want.Base, c.Want.Span, c.Timestamp); got != c.Want {
			t.Errorf("got %v, want %v", got, c.Want)
		}
	}
}

func TestRoundTripAndChildren(t *testing.T) {
	random := nodetest.NewRandom()
	for range 200 {
		kind, at := Type(random.IntN(5)), wire.Millis(random.Int64N(1<<42))
		want := At(kind, wire.Hash(random.Bytes(32)), kind.Spans()[random.IntN(len(kind.Spans()))], at)
		text, err := json.Marshal(want)
		nodetest.Must(t, err)
		var got Location
		nodetest.Must(t, json.Unmarshal(text, &got))
		if got != want || got.Validate() != nil || !got.Holds(at) {
			t.Fatalf("got %v, want %v", got, want)
		}
		end := want.End()
		for _, child := range want.Children() {
			if child.End() != end || child.Validate() != nil {
				t.Fatalf("%v has the child %v", want, child)
			}
			end = child.Start
		}
		if end != want.Start && want.Span != Minute {
			t.Fatalf("the children of %v leave a gap", want)
		}
	}
}

func TestValidateIsStrict(t *testing.T) {
	for name, l := range map[string]Location{
		"no span": {}, "odd span": {Span: 2 * Minute}, "year of a user": {Span: Year}, "unknown type": {Type: 5, Span: Day},
		"unaligned": {Span: Day, Start: 1}, "negative": {Span: Day, Start: -wire.Millis(Day)}, "wrapping": {Span: Minute, Start: 60_000 << 47},
	} {
		if l.ID = l.Hash(); l.Validate() == nil {
			t.Errorf("%s: valid", name)
		}
	}
	if (Location{Span: Day}).Validate() == nil {
		t.Error("a wrong id is valid")
	}
}

func FuzzLocation(f *testing.F) {
	seed, err := json.Marshal(At(Sequel, wire.Hash{1}, Year, 1<<40))
	nodetest.Must(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, input []byte) {
		var l Location
		if json.Unmarshal(input, &l) == nil && l.Validate() == nil && At(l.Type, l.Base, l.Span, l.Start) != l {
			t.Errorf("%v is valid", l)
		}
	})
}

// Package bucket says where posts live. A timeline is cut into buckets of time,
// and a bucket that overflows is cut into finer ones.
package bucket

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	// Copies is how many servers are responsible for a bucket, ties aside.
	Copies = 3
	// OriginSlack is how many bits farther than those a bundle's originator may be, and still speak for the bucket.
	OriginSlack = 2
)

// Type says what a timeline's base id stands for.
type Type uint8

// The types, in protocol order.
const (
	User    Type = iota // an author
	Hashtag             // see HashtagID
	Mention             // the user mentioned
	Reply               // the post replied to
	Sequel              // the post that its author continues
)

var typeNames = []string{"User", "Hashtag", "Mention", "ReplyToPost", "Sequel"}

func (t Type) String() string {
	if t > Sequel {
		return fmt.Sprintf("type %d", uint8(t))
	}
	return typeNames[t]
}

// MarshalText writes the type's name.
func (t Type) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText reads a type's name.
func (t *Type) UnmarshalText(text []byte) error {
	i := slices.Index(typeNames, string(text))
	if i < 0 {
		return fmt.Errorf("unknown bucket type %.32q", string(text))
	}
	*t = Type(i)
	return nil
}

// Span is a bucket's length, in milliseconds.
type Span int64

// The only spans. Each divides the one before.
const (
	Year             = 12 * Month
	Month            = 4 * Week
	Week             = 7 * Day
	Day              = 4 * SixHours
	SixHours         = 6 * Hour
	Hour             = 4 * QuarterHour
	QuarterHour      = 3 * FiveMinutes
	FiveMinutes      = 5 * Minute
	Minute      Span = 60_000
)

var spans = []Span{Year, Month, Week, Day, SixHours, Hour, QuarterHour, FiveMinutes, Minute}

// Spans returns the levels of a timeline, widest first.
func (t Type) Spans() []Span { return slices.Clone(t.spans()) }

func (t Type) spans() []Span {
	if t == Sequel {
		return spans
	}
	return spans[1:]
}

// sealDelay lets a claim made at a bucket's last moment arrive.
const sealDelay = time.Minute

// Location names one bucket. Trust none of it before Validate.
type Location struct {
	Type  Type        `json:"bucket_type"`
	Base  wire.Hash   `json:"base_id"`
	Span  Span        `json:"duration"`
	Start wire.Millis `json:"bucket_time_millis"`
	ID    wire.Hash   `json:"location_id"`
}

// At returns the bucket that holds an instant. The span is one of t.Spans.
func At(t Type, base wire.Hash, span Span, instant wire.Millis) Location {
	l := Location{Type: t, Base: base, Span: span, Start: instant - instant%wire.Millis(span)}
	l.ID = l.Hash()
	return l
}

// Hash is what ID should be.
func (l Location) Hash() wire.Hash {
	return wire.Sum([]byte{byte(l.Type)}, l.Base[:], wire.Millis(l.Span).Bytes(), l.Start.Bytes())
}

// Validate accepts only what At returns for a time that arithmetic cannot wrap.
func (l Location) Validate() error {
	switch {
	case l.Type > Sequel || !slices.Contains(l.Type.spans(), l.Span):
		return fmt.Errorf("no %v bucket lasts %d ms", l.Type, l.Span)
	case l.Start < 0 || l.Start > 1<<53 || l.Start%wire.Millis(l.Span) != 0:
		return fmt.Errorf("no bucket of %d ms starts at %d", l.Span, l.Start)
	case l.ID != l.Hash():
		return errors.New("location's id is not the hash of its fields")
	}
	return nil
}

// End is the first instant after the bucket.
func (l Location) End() wire.Millis { return l.Start + wire.Millis(l.Span) }

// Holds reports whether the instant is in the bucket.
func (l Location) Holds(instant wire.Millis) bool { return l.Start <= instant && instant < l.End() }

// Elapsed reports whether time alone has sealed the bucket.
func (l Location) Elapsed(now wire.Millis) bool { return now > l.End().Add(sealDelay) }

// Children returns the buckets into which this one overflows, newest first.
func (l Location) Children() (children []Location) {
	level := slices.Index(spans, l.Span)
	if level < 0 || l.Span == Minute {
		return nil
	}
	finer := spans[level+1]
	for start := l.End() - wire.Millis(finer); start >= l.Start; start -= wire.Millis(finer) {
		children = append(children, At(l.Type, l.Base, finer, start))
	}
	return children
}

// Parent returns the bucket that overflows into this one, unless this is the widest.
func (l Location) Parent() (parent Location, ok bool) {
	levels := l.Type.Spans()
	if level := slices.Index(levels, l.Span); level > 0 {
		return At(l.Type, l.Base, levels[level-1], l.Start), true
	}
	return parent, false
}

// Nearer orders servers as the keepers of a location: the nearest first, and
// among ties the highest ids, as stock clients choose.
func Nearer(location, a, b wire.Hash) int {
	return cmp.Or(cmp.Compare(wire.Agreement(b, location), wire.Agreement(a, location)), bytes.Compare(b[:], a[:]))
}

// Lower applies Unicode's full lower-casing, which strings.ToLower does not.
func Lower(tag string) string { return cases.Lower(language.Und).String(tag) }

// HashtagID returns the base id of a hashtag, with or without its "#".
func HashtagID(tag string) wire.Hash {
	return wire.Sum([]byte(Lower(strings.TrimPrefix(tag, "#"))))
}

package nodetest

import (
	"reflect"
	"testing"
)

// Encoded is anything with a binary form.
type Encoded interface{ Bytes() []byte }

// RoundTrip checks that a value decodes to itself, and not when cut short.
func RoundTrip[T Encoded](t *testing.T, want T, parse func([]byte) (T, error)) {
	t.Helper()
	got, err := parse(want.Bytes())
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v; want %+v", got, err, want)
	}
	if _, err := parse(want.Bytes()[:5]); err == nil {
		t.Fatalf("decoded 5 bytes of a %T", want)
	}
}

// Fuzz checks that whatever decodes is encoded in a form that stays the same.
func Fuzz[T Encoded](f *testing.F, parse func([]byte) (T, error), seeds ...[]byte) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		first, err := parse(input)
		if err != nil {
			return
		}
		second, err := parse(first.Bytes())
		if err != nil || string(second.Bytes()) != string(first.Bytes()) {
			t.Fatalf("%q changed on a second round: %v", first.Bytes(), err)
		}
	})
}

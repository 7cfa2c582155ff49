package ipset

import (
	"reflect"
	"strings"
	"testing"
)

// Whatever another program's rule says, even in a comment, it is not taken for ours.
func FuzzListingIgnoresOtherChains(f *testing.F) {
	f.Add("-j DROP")
	f.Add(`-m comment --comment "[9:9] -A ` + jump + `"`)
	drop := sourceChain + " -j DROP"
	ours := "*raw\n[7:700] -A " + jump + "\n[2:120] -A " + drop + "\n"
	want := listing{rules: []string{drop}, jumps: 1, packets: 2, bytes: 120}
	f.Fuzz(func(t *testing.T, text string) {
		if got := parseListing(text); len(got.rules)+got.jumps > strings.Count(text, " -A ") {
			t.Errorf("more rules than were listed: %+v", got)
		}
		if got := parseListing(ours + "[5:5] -A OTHER " + strings.ReplaceAll(text, "\n", " ")); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

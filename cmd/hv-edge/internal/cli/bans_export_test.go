package cli

import "testing"

func TestNoPartOfAReasonBecomesAFormula(t *testing.T) {
	for reason, want := range map[string]string{
		"=1+1":         "'=1+1",
		"a;=1+1; @b":   "a;'=1+1;' @b",
		`a;"=1+1"`:     `a;'"=1+1"`,
		"a-b; c = d+e": "a-b; c = d+e",
	} {
		if got := escapeFormula(reason); got != want {
			t.Errorf("%q became %q, want %q", reason, got, want)
		}
	}
}

package limits

import "testing"

func TestADurationIsWrittenAsItWasRead(t *testing.T) {
	for _, text := range []string{"500ms", "10s", "10m", "1m30s", "10h", "1h20m", "1h0m10s"} {
		if d, err := ParseDuration(text); err != nil || FormatDuration(d) != text {
			t.Errorf("%s became %s: %v", text, FormatDuration(d), err)
		}
	}
}

package nodetest

import (
	"encoding/json"
	"testing"
)

// Step is one action of the stock software; see testdata/stock/README.md.
type Step struct {
	Name      string
	Command   struct{ Op, Text string }
	Result    struct{ HTML string }
	Exchanges []struct {
		Millis            int64 `json:"time_millis"`
		Request, Response []byte
	}
}

// Recording returns the steps of a recording.
func Recording(t testing.TB, name string) []Step {
	var recording struct{ Steps []Step }
	DecodeRecording(t, name, &recording)
	return recording.Steps
}

// DecodeRecording decodes a whole recording into v.
func DecodeRecording(t testing.TB, name string, v any) {
	Must(t, json.Unmarshal(readTestdata(t, "stock/"+name+".json.gz"), v))
}

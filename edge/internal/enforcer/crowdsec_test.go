package enforcer

import (
	"context"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/hv-edge/hv-edge/edge/internal/lists"
)

// localAPI gives the same answer to every request.
type localAPI struct {
	Workers
	answer string
}

func (a *localAPI) Request(context.Context, string, string, http.Header, []byte) (int, []byte, error) {
	return http.StatusOK, []byte(a.answer), nil
}

func (b *bouncer) hear(t *testing.T, answer string) lists.Fetched {
	b.Workers, b.config = &localAPI{answer: answer}, CrowdSec{URL: "http://crowdsec.test", KeyFile: os.DevNull}
	return b.Fetch(t.Context(), lists.Download{URL: b.config.stream()})
}

const oneDecision = `{"new":[{"scope":"Ip","type":"ban","value":"192.0.2.7","duration":"3h59m1.5s"}],"deleted":null}`

func TestABadAnswerFromCrowdSecChangesNothing(t *testing.T) {
	var b bouncer
	b.hear(t, oneDecision)
	for _, answer := range []string{"<html>", `{"new":[` + strings.Repeat("null,", 4*mostDecisions+1) + `{}]}`} {
		if fetched := b.hear(t, answer); fetched.Failure == nil || len(b.decisions) != 1 {
			t.Errorf("%.20s: %+v, and %d decisions", answer, fetched, len(b.decisions))
		}
	}
}

func FuzzCrowdSec(f *testing.F) {
	f.Add(oneDecision)
	f.Fuzz(func(t *testing.T, answer string) {
		var b bouncer
		b.hear(t, answer)
		for prefix := range b.decisions {
			if !prefix.IsValid() {
				t.Errorf("a decision about %v", prefix)
			}
		}
	})
}

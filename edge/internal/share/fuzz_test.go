package share

import (
	"strings"
	"testing"
)

func FuzzParseServer(f *testing.F) {
	for _, seed := range []string{"tls://nats.example:4222", "nats://[::1]:4222", "NATS://localhost", "nats://localhost/,192.0.2.1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		u, err := ParseServer(text)
		if err != nil {
			return
		}
		// The client is given the servers as one text, which it cuts at commas.
		for server := range strings.SplitSeq(u.String(), ",") {
			if again, err := ParseServer(server); err != nil || again.Scheme != u.Scheme || again.Host != u.Host {
				t.Errorf("%v would be dialled as %q: %v", u, server, err)
			}
		}
	})
}

package share

import (
	"net/url"
	"strings"
	"testing"
)

func TestSettingsThatCouldNeverConnectAreRefused(t *testing.T) {
	for want, c := range map[string]Config{
		"cannot name a bucket":        {Bucket: "hv.bans"},
		"password_file go together":   {Bucket: "b", User: "edge"},
		"client_key_file go together": {Bucket: "b", CertFile: "cert.pem"},
	} {
		c.Host, c.Servers = "a", []*url.URL{{Scheme: "nats", Host: "127.0.0.1"}}
		if err := c.Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

package config

import (
	"os"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/edge"
)

func defaultShare() edge.Share {
	s := edge.Share{Bucket: "hv-edge-bans"}
	s.Caps.Longest, s.Caps.Widest4, s.Caps.Widest6, s.Caps.PerSecond = 7*24*time.Hour, 24, 48, 100
	// Without a name, sharing refuses to start and asks for one.
	if name, err := os.Hostname(); err == nil {
		s.Host = strings.ReplaceAll(name, ".", "-")
	}
	return s
}

var word = kind[string]{parse: func(l literal) (string, error) { return strings.TrimSpace(l.text), nil }, show: quote}

func (c *Config) shareSection() section {
	s := &c.Edge.Share
	return section{"share", []setting{
		{"servers", text(edge.ParseShareServer).listAt(&s.Servers), "NATS servers to share bans through; none is off"},
		{"bucket", word.at(&s.Bucket), "their JetStream key-value bucket"},
		{"name", word.at(&s.Host), "this host's name among the others, its alone"},
		{"ca_file", path.at(&s.CAFile), "certificates to check the servers against, instead of the system's"},
		{"client_cert_file", path.at(&s.CertFile), "a PEM certificate to identify ourselves with"},
		{"client_key_file", path.at(&s.KeyFile), "its key"},
		{"credentials_file", path.at(&s.CredentialsFile), "or a NATS .creds file"},
		{"user", word.at(&s.User), "or a user"},
		{"password_file", path.at(&s.PasswordFile), "and a file that holds the password"},
		{"longest", period.at(&s.Caps.Longest), "the longest that another host's ban lasts here"},
		{"widest_ipv4", integer(8, 32).at(&s.Caps.Widest4), "the widest prefix that it may cover"},
		{"widest_ipv6", integer(16, 128).at(&s.Caps.Widest6), "the widest prefix that it may cover"},
		{"bans_per_second", integer(1, 100_000).at(&s.Caps.PerSecond), "how fast one host's bans take effect here"},
		{"ignore_hosts", word.listAt(&s.Caps.Ignored), "hosts whose bans and unbans count for nothing"},
	}}
}

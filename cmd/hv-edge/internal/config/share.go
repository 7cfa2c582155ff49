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

func (c *Config) shareSection() section {
	s := &c.Edge.Share
	return section{"share", []setting{
		{"servers", text(edge.ParseShareServer).listAt(&s.Servers), "NATS servers to share bans through; none is off"},
		{"bucket", anyString.at(&s.Bucket), "the JetStream key-value bucket that holds the bans"},
		{"name", anyString.at(&s.Host), "this host's name, unique among the hosts that share"},
		{"ca_file", path.at(&s.CAFile), "certificates to verify the servers with, instead of the system's"},
		{"client_cert_file", path.at(&s.CertFile), "a PEM certificate to log in with"},
		{"client_key_file", path.at(&s.KeyFile), "the key of client_cert_file"},
		{"credentials_file", path.at(&s.CredentialsFile), "a NATS .creds file to log in with"},
		{"user", anyString.at(&s.User), "a user name to log in with"},
		{"password_file", path.at(&s.PasswordFile), "a file that holds the user's password"},
		{"longest", period.at(&s.Caps.Longest), "the longest that another host's ban lasts here"},
		{"widest_ipv4", integer(8, 32).at(&s.Caps.Widest4), "the widest IPv4 prefix that another host may ban here"},
		{"widest_ipv6", integer(16, 128).at(&s.Caps.Widest6), "the widest IPv6 prefix that another host may ban here"},
		{"bans_per_second", integer(1, 100_000).at(&s.Caps.PerSecond), "how fast one host's bans take effect here"},
		{"ignore_hosts", anyString.listAt(&s.Caps.Ignored), "hosts whose bans and unbans are ignored"},
	}}
}

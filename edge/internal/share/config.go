package share

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"regexp"
	"strings"

	"github.com/nats-io/nats.go"
)

// Config says where to share bans. Sharing is off while Servers is empty.
type Config struct {
	Servers []*url.URL
	Bucket  string
	// Host is this host's name among the others, and must be its alone.
	Host string

	CAFile, CertFile, KeyFile string
	// CredentialsFile is a NATS .creds file. User and PasswordFile are the alternative.
	CredentialsFile, User, PasswordFile string

	Caps Caps
}

// ParseServer reads a server's address, which must use TLS unless it is on loopback.
func ParseServer(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err == nil && u.User != nil {
		return nil, errors.New("credentials do not belong in the address: use share.user and share.password_file")
	}
	// The client would take what follows a comma for another server, unchecked.
	if err != nil || u.Hostname() == "" || strings.Contains(u.String(), ",") || u.Scheme != "tls" && u.Scheme != "nats" {
		return nil, fmt.Errorf("%.80q is not a NATS server, such as tls://nats.example.org:4222", text)
	}
	if addr, _ := netip.ParseAddr(u.Hostname()); u.Scheme == "nats" && !addr.IsLoopback() && u.Hostname() != "localhost" {
		return nil, fmt.Errorf("%.80q would let anyone on the path ban anyone: use tls://", text)
	}
	return u, nil
}

// Check reads the files that the configuration names.
func (c *Config) Check() error {
	if len(c.Servers) == 0 {
		return nil
	}
	if err := c.checkKeys(); err != nil {
		return fmt.Errorf("share: %w", err)
	}
	login, err := c.login()
	var options []nats.Option
	if err == nil {
		options, err = login.options()
	}
	for _, apply := range options {
		err = errors.Join(err, apply(new(nats.Options)))
	}
	for _, name := range append([]string{c.Host}, c.Caps.Ignored...) {
		err = errors.Join(err, CheckHost(name))
	}
	if err != nil {
		return fmt.Errorf("share: %w", err)
	}
	return nil
}

var bucketName = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

// checkKeys finds what would otherwise fail at every connection, and look like the server's fault.
func (c *Config) checkKeys() error {
	switch {
	case !bucketName.MatchString(c.Bucket):
		return fmt.Errorf("%.70q cannot name a bucket: use letters, digits, - and _", c.Bucket)
	case (c.User == "") != (c.PasswordFile == ""):
		return errors.New("user and password_file go together")
	case (c.CertFile == "") != (c.KeyFile == ""):
		return errors.New("client_cert_file and client_key_file go together")
	}
	return nil
}

// login reads the files afresh, so that new credentials need no restart.
func (c *Config) login() (l Login, err error) {
	read := func(path string) []byte {
		if path == "" {
			return nil
		}
		text, failure := os.ReadFile(path)
		err = errors.Join(err, failure)
		return text
	}
	l = Login{
		Bucket: c.Bucket, Host: c.Host, User: c.User, Password: strings.Trim(string(read(c.PasswordFile)), "\ufeff\r\n"),
		CA: read(c.CAFile), Cert: read(c.CertFile), Key: read(c.KeyFile), Credentials: read(c.CredentialsFile),
	}
	for _, u := range c.Servers {
		l.Servers = append(l.Servers, u.String())
	}
	return l, err
}

package config

import "errors"

func (c *Config) tlsSection() section {
	t := &c.Edge.TLS
	return section{"tls", []setting{
		{"cert_file", path.at(&t.CertFile), "PEM certificate chain; self-signed if empty"},
		{"key_file", path.at(&t.KeyFile), "its PEM private key"},
	}}
}

func (c *Config) checkTLS() error {
	if t := &c.Edge.TLS; (t.CertFile == "") != (t.KeyFile == "") {
		return errors.New("tls.cert_file and tls.key_file must be given together")
	}
	return nil
}

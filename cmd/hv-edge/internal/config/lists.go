package config

import "errors"

func (c *Config) listsSection() section {
	l := &c.Edge.Lists
	return section{"lists", []setting{
		{"allow", prefixes.listAt(&l.Allow.Prefixes), "never banned or limited"},
		{"allow_file", path.at(&l.Allow.File), "more of them, followed as the file changes"},
		{"block", prefixes.listAt(&l.Block.Prefixes), "always banned"},
		{"block_file", path.at(&l.Block.File), "more of them, followed as the file changes"},
		{"trusted_proxies", prefixes.listAt(&l.TrustedProxies.Prefixes), "never banned, and given the proxy limits"},
		{"trusted_proxies_file", path.at(&l.TrustedProxies.File), "more of them, followed as the file changes"},
	}}
}

func (c *Config) checkLists() error {
	e := &c.Edge
	if proxies := e.Lists.TrustedProxies; (e.ProxyProtocol || e.ForwardedFor) && len(proxies.Prefixes) == 0 && proxies.File == "" {
		return errors.New("proxy_protocol and forwarded_for believe trusted proxies only: name them in lists.trusted_proxies")
	}
	return nil
}

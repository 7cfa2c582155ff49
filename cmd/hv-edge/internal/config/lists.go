package config

import (
	"cmp"
	"errors"
	"strings"
	"time"
)

var listURL = kind[string]{
	parse: func(l literal) (string, error) {
		text := strings.TrimSpace(l.text)
		if !strings.HasPrefix(text, "https://") && !strings.HasPrefix(text, "http://") {
			return "", errors.New("a list's URL starts with https:// or http://")
		}
		return text, nil
	},
	show: quote,
}

func (c *Config) listsSection() section {
	l := &c.Edge.Lists
	l.Refresh = cmp.Or(l.Refresh, 6*time.Hour)
	return section{"lists", []setting{
		{"allow", prefixes.listAt(&l.Allow.Prefixes), "never banned or limited"},
		{"allow_file", path.at(&l.Allow.File), "more of them, followed as the file changes"},
		{"allow_urls", listURL.listAt(&l.Allow.URLs), "more of them, fetched on a schedule"},
		{"block", prefixes.listAt(&l.Block.Prefixes), "always banned"},
		{"block_file", path.at(&l.Block.File), "more of them, followed as the file changes"},
		{"block_urls", listURL.listAt(&l.Block.URLs), "more of them, fetched on a schedule"},
		{"trusted_proxies", prefixes.listAt(&l.TrustedProxies.Prefixes), "never banned, and given the proxy limits"},
		{"trusted_proxies_file", path.at(&l.TrustedProxies.File), "more of them, followed as the file changes"},
		{"trusted_proxies_urls", listURL.listAt(&l.TrustedProxies.URLs), "more of them, fetched on a schedule"},
		{"refresh", period.at(&l.Refresh), "how often the URLs are fetched"},
		{"allow_empty", boolean.at(&l.AllowEmpty), "let a file or a URL go from some entries to none"},
	}}
}

func (c *Config) checkLists() error {
	e := &c.Edge
	if proxies := e.Lists.TrustedProxies; (e.ProxyProtocol || e.ForwardedFor) && len(proxies.Prefixes)+len(proxies.URLs) == 0 && proxies.File == "" {
		return errors.New("proxy_protocol and forwarded_for believe trusted proxies only: name them in lists.trusted_proxies")
	}
	return nil
}

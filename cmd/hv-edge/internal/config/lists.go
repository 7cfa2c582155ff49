package config

import (
	"errors"
	"strings"
)

func parseListURL(text string) (string, error) {
	if !strings.HasPrefix(text, "https://") && !strings.HasPrefix(text, "http://") {
		return "", errors.New("a list's URL starts with https:// or http://")
	}
	return text, nil
}

func (c *Config) listsSection() section {
	l, listURL := &c.Edge.Lists, checkedString(parseListURL)
	return section{"lists", []setting{
		{"allow", prefixes.listAt(&l.Allow.Prefixes), "addresses that are never banned or limited"},
		{"allow_file", path.at(&l.Allow.File), "a file of addresses to allow, read again when it changes"},
		{"allow_urls", listURL.listAt(&l.Allow.URLs), "lists of addresses to allow, fetched on a schedule"},
		{"block", prefixes.listAt(&l.Block.Prefixes), "addresses that are always banned"},
		{"block_file", path.at(&l.Block.File), "a file of addresses to block, read again when it changes"},
		{"block_urls", listURL.listAt(&l.Block.URLs), "lists of addresses to block, fetched on a schedule"},
		{"trusted_proxies", prefixes.listAt(&l.TrustedProxies.Prefixes), "proxies that are never banned, and get the per-proxy limits"},
		{"trusted_proxies_file", path.at(&l.TrustedProxies.File), "a file of trusted proxies, read again when it changes"},
		{"trusted_proxies_urls", listURL.listAt(&l.TrustedProxies.URLs), "lists of trusted proxies, fetched on a schedule"},
		{"refresh", period.at(&l.Refresh), "how often the URLs are fetched"},
		{"allow_empty", boolean.at(&l.AllowEmpty), "accept an empty file or download in place of one with entries"},
	}}
}

func (c *Config) checkLists() error {
	e := &c.Edge
	if proxies := e.Lists.TrustedProxies; (e.ProxyProtocol || e.ForwardedFor) && len(proxies.Prefixes)+len(proxies.URLs) == 0 && proxies.File == "" {
		return errors.New("proxy_protocol and forwarded_for accept addresses only from trusted proxies: name them in lists.trusted_proxies")
	}
	return nil
}

package config

import (
	"errors"
	"net/url"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/edge"
)

func defaultHistory() edge.History {
	return edge.History{Keep: 30 * 24 * time.Hour, MaxBytes: 256 << 20, NotifyEvery: time.Minute, AttackBans: 10, AttackRefusals: 6000}
}

// webhook shows only the server, because the rest of the URL is a secret.
var webhook = kind[string]{
	parse: func(l literal) (string, error) {
		text := strings.TrimSpace(l.text)
		if u, err := url.Parse(text); text != "" && (err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http") {
			return "", errors.New("a webhook is a URL that starts with https:// or http://")
		}
		return text, nil
	},
	show: func(text string) string {
		if u, err := url.Parse(text); err == nil && text != "" {
			text = u.Scheme + "://" + u.Host + "/xxxxx"
		}
		return quote(text)
	},
}

func (c *Config) historySection() section {
	h := &c.Edge.History
	return section{"history", []setting{
		{"keep", anyDuration.at(&h.Keep), "how long events are kept on disk; 0 is off, and deletes them"},
		{"max_size", size.at(&h.MaxBytes), "disk space for them; the oldest give way"},
	}}
}

func (c *Config) geoSection() section {
	return section{"geo", []setting{
		{"files", path.listAt(&c.Edge.History.GeoFiles), "files in MaxMind's format that give countries and networks"},
	}}
}

func (c *Config) notifySection() section {
	h := &c.Edge.History
	return section{"notify", []setting{
		{"webhook", webhook.at(&h.Webhook), "a URL that is told of attacks and of changes in health; empty is off"},
		{"every", period.at(&h.NotifyEvery), "the least time between requests to it"},
		{"attack_bans", countOrZero.at(&h.AttackBans), "automatic bans in a minute that count as an attack; 0 is off"},
		{"attack_refusals", countOrZero.at(&h.AttackRefusals), "refusals and dropped packets in a minute that do; 0 is off"},
	}}
}

// Package match describes the operator's rules, and finds those that a request matches.
package match

import (
	"cmp"
	"errors"
	"slices"
	"time"
)

// Action is what a rule does once its limit is reached.
type Action string

// The actions.
const (
	Ban       Action = "ban"
	Refuse    Action = "refuse"
	Challenge Action = "challenge"
	Exempt    Action = "exempt"
)

// Rule matches a request if every list that is not empty has an entry that does.
type Rule struct {
	Name string
	// In Sites, Paths, UserAgents and Fingerprints, * stands for any text.
	Sites, Methods, Paths, UserAgents, Fingerprints []string
	Countries                                       []string
	ASNs                                            []int
	// Statuses make it wait for the response.
	Statuses []int

	// Limit matches within Window set the action off. They are counted for each source, or each subnet.
	Limit     int
	Window    time.Duration
	PerSubnet bool
	Action    Action
	// For is how long a ban or a refusal lasts. Zero is the ladder, or until the count falls.
	For time.Duration
	// Observe records what the rule would do, and does nothing.
	Observe bool
	// Probing counts each path once, and no request with credentials.
	Probing bool
}

// Title is how bans and events name the rule.
func (r *Rule) Title() string { return "rule " + r.Name }

// NeedsPlace reports whether the rule needs the geo files.
func (r *Rule) NeedsPlace() bool { return len(r.Countries)+len(r.ASNs) > 0 }

// Check finds the settings that contradict each other.
func (r *Rule) Check() error {
	counts := r.Limit > 1 || r.PerSubnet || r.For > 0
	switch {
	case r.Action == "":
		return errors.New("it needs an action: ban, refuse, challenge or exempt")
	case r.Action == Exempt && counts:
		return errors.New("exempt counts nothing, so it takes no limit, per or for")
	case r.Action == Ban && r.Limit <= 1 && len(r.Sites)+len(r.Methods)+len(r.Paths)+len(r.UserAgents)+len(r.Fingerprints)+len(r.Statuses) == 0 && !r.NeedsPlace():
		return errors.New("it would ban everyone at the first request: give it something to match, or a limit")
	}
	return nil
}

// Covers reports whether r matches whatever other does.
func (r *Rule) Covers(other *Rule) bool {
	within := func(wide, narrow []string) bool {
		return covers(wide, narrow, func(w, n string) bool { return compile(w).matches(fold(n)) })
	}
	same := func(a, b int) bool { return a == b }
	return within(r.Sites, other.Sites) && within(r.Methods, other.Methods) && within(r.Paths, other.Paths) &&
		within(r.UserAgents, other.UserAgents) && within(r.Fingerprints, other.Fingerprints) && within(r.Countries, other.Countries) &&
		covers(r.ASNs, other.ASNs, same) && covers(r.Statuses, other.Statuses, same)
}

func covers[T cmp.Ordered](wide, narrow []T, takes func(w, n T) bool) bool {
	outside := func(n T) bool { return !slices.ContainsFunc(wide, func(w T) bool { return takes(w, n) }) }
	return len(wide) == 0 || len(narrow) > 0 && !slices.ContainsFunc(narrow, outside)
}

// Probes returns the rule against scanners. No page links to these paths on a site that lacks them.
func Probes() Rule {
	return Rule{
		Name: "probes", Methods: []string{"GET", "POST"}, Statuses: []int{404, 410}, Probing: true,
		Limit: 4, Window: 10 * time.Minute, Action: Ban,
		Paths: []string{
			"/.env*", "/api/.env", "/app/.env", "/backend/.env", "/laravel/.env", "/config/.env",
			"/.git/config", "/.git/HEAD", "/.git/index", "/.svn/*", "/.hg/*", "/.aws/*", "/.ssh/*", "/.docker/*",
			"/.htaccess", "/.htpasswd", "/.DS_Store", "/.vscode/sftp.json", "/web.config", "/docker-compose.yml",
			"/wp-login.php", "/wp-admin", "/wp-admin/install.php", "/wp-admin/setup-config.php", "/wp-config.*", "/xmlrpc.php", "/*/wlwmanifest.xml",
			"/phpmyadmin", "/phpmyadmin/index.php", "/pma", "/adminer.php", "/administrator", "/admin.php", "/config.php",
			"/phpinfo.php", "/info.php", "/shell.php", "/*/eval-stdin.php", "/_profiler/*", "/_ignition/*", "/telescope/requests",
			"/actuator", "/actuator/*", "/server-status", "/manager/html", "/solr/admin/*", "/boaform/*", "/HNAP1", "/cgi-bin/luci*",
			"/backup.sql", "/backup.zip", "/dump.sql", "/database.sql",
		},
	}
}

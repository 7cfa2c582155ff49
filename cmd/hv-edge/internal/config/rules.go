package config

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hv-edge/hv-edge/edge"
)

const mostRules = 1000

var (
	method  = spelt("a method, such as POST", `^[A-Z][A-Z_-]*$`)
	country = spelt("a country's two letters, such as NL", `^[A-Z]{2}$`)
	network = kind[int]{
		parse: func(l literal) (int, error) {
			l.text = strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(l.text)), "AS")
			return integer(1, math.MaxUint32).parse(l)
		},
		show: strconv.Itoa,
	}
	perSubnet = either("source", "subnet")

	usualMethods = strings.Fields("GET HEAD POST PUT PATCH DELETE OPTIONS TRACE CONNECT QUERY PROPFIND PROPPATCH MKCOL MKCALENDAR COPY MOVE LOCK UNLOCK REPORT SEARCH PURGE")
)

// spelt reads a word in upper case.
func spelt(what, expression string) kind[string] {
	valid := regexp.MustCompile(expression)
	return checkedString(func(text string) (string, error) {
		if text = strings.ToUpper(text); !valid.MatchString(text) {
			return "", fmt.Errorf("%.40q is not %s", text, what)
		}
		return text, nil
	})
}

func (c *Config) ruleArray() array {
	defaults := func() edge.Rule {
		return edge.Rule{Name: strconv.Itoa(len(c.Edge.Rules) + 1), Limit: 1, Window: FailureWindow, Action: "ban"}
	}
	return arrayOf("rule", &c.Edge.Rules, defaults, func(r *edge.Rule) []setting {
		return []setting{
			{"name", anyString.at(&r.Name), "what status and bans call it"},
			{"sites", siteName.listAt(&r.Sites), "any name of each site that it covers"},
			{"methods", method.listAt(&r.Methods), "such as POST"},
			{"paths", anyString.listAt(&r.Paths), "* stands for any text"},
			{"user_agents", anyString.listAt(&r.UserAgents), "text within the header, or all of it if there is a *"},
			{"fingerprints", anyString.listAt(&r.Fingerprints), "JA4 fingerprints of TLS"},
			{"countries", country.listAt(&r.Countries), "from the [geo] files"},
			{"asns", network.listAt(&r.ASNs), "from the [geo] files"},
			{"statuses", integer(200, 599).listAt(&r.Statuses), "of the upstream's response"},
			{"limit", integer(1, 1_000_000).at(&r.Limit), "matches within the window that set the action off"},
			{"window", period.at(&r.Window), "the window for matches"},
			{"per", perSubnet.at(&r.PerSubnet), "count for each source or subnet"},
			{"action", choice[edge.RuleAction]("ban", "refuse", "challenge", "exempt").at(&r.Action), "ban, refuse, challenge or exempt"},
			{"for", anyDuration.at(&r.For), "how long a ban or refusal lasts; 0 is the ladder, or until the count falls"},
			{"observe", boolean.at(&r.Observe), "only record what it would do"},
		}
	})
}

func (c *Config) checkRules() error {
	if len(c.Edge.Rules) > mostRules {
		return fmt.Errorf("there may be up to %d rules", mostRules)
	}
	names := map[string]bool{}
	for i, r := range c.Edge.Rules {
		if !ruleName.MatchString(r.Name) {
			return fmt.Errorf("rule number %d needs a name of up to 60 letters, digits, spaces, dots, - and _", i+1)
		} else if names[r.Name] {
			return fmt.Errorf("%s: that name is taken", r.Title())
		} else if err := r.Check(); err != nil {
			return fmt.Errorf("%s: %w", r.Title(), err)
		}
		names[r.Name] = true
	}
	return nil
}

var ruleName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9 _.-]{0,59}$`)

// ruleWarnings names the rules that can never match, or that hit everyone.
func (c *Config) ruleWarnings() (warnings []string) {
	e := &c.Edge
	readsLogs := slices.ContainsFunc(e.Services, func(s edge.Service) bool { return s.Detector == "access-log" })
	for _, r := range e.Rules {
		warn := func(format string, args ...any) {
			warnings = append(warnings, r.Title()+": "+fmt.Sprintf(format, args...))
		}
		if !c.Listens() && !readsLogs {
			warn("it can never match, since there is no listener, and no service with an access log")
		}
		if r.NeedsPlace() && len(e.History.GeoFiles) == 0 {
			warn("it can never match, since countries and asns need geo.files")
		}
		somePaths := len(r.Paths) > 0 && !slices.Contains(r.Paths, "*") && !slices.Contains(r.Paths, "/*")
		anyone := !somePaths && len(r.UserAgents)+len(r.Fingerprints) == 0 && !r.NeedsPlace()
		if r.Limit == 1 && (r.Action == "ban" && anyone || r.Action == "refuse" && anyone && len(r.Methods) == 0 || r.Window != FailureWindow) {
			warn("it has no limit, so an ordinary visitor's first match sets it off")
		}
		for _, text := range slices.Concat(r.UserAgents, r.Paths) {
			if strings.HasPrefix(text, "^") || strings.HasSuffix(text, "$") || strings.Contains(text, "-.*") || strings.Contains(text, `\.`) {
				warn("%.60q can never match as meant: it is no regular expression, and only * is special", text)
			}
		}
		for _, name := range r.Sites {
			if !c.hasSite(name) && !readsLogs && c.Upstream.URL == nil {
				warn("no site has the name %s, so it can never match one", name)
			}
		}
		for _, method := range r.Methods {
			if !slices.Contains(usualMethods, method) {
				warn("%s is no usual method, so it may never match", method)
			}
		}
		for _, path := range r.Paths {
			if path == "" || !strings.ContainsAny(path[:1], "/*") || strings.ContainsAny(path, "?#") {
				warn("the path %.60q can never match as meant: a path begins with /, and has no query", path)
			}
		}
		if i := slices.IndexFunc(e.Rules, func(other edge.Rule) bool {
			return other.Action == "exempt" && !other.Observe && other.Covers(&r)
		}); i >= 0 && r.Action != "exempt" {
			warn("it can never match, since %s exempts all that it would", e.Rules[i].Title())
		}
	}
	return warnings
}

func (c *Config) hasSite(name string) bool {
	overlap := func(wide, narrow string) bool {
		return wide == narrow || strings.HasPrefix(wide, "*") && strings.HasSuffix(narrow, wide[1:])
	}
	return slices.ContainsFunc(c.Edge.Sites, func(s edge.Site) bool {
		return slices.ContainsFunc(s.Names, func(own string) bool { return overlap(own, name) || overlap(name, own) })
	})
}

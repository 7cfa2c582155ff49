package match

import (
	"slices"
	"strings"
)

// Request is what rules see of a request, or of a line in an access log.
type Request struct {
	// Host is in lower case, without a port. SiteNames are those of the site that has it.
	Host      string
	SiteNames []string
	// Target is as the client wrote it.
	Method, Target         string
	UserAgent, Fingerprint string
	// Credentials means that it has an Authorization header.
	Credentials bool
}

// Path returns the path in its plainest form.
func (r *Request) Path() string {
	return strings.TrimSuffix(plainest(rawPath(r.Target)), "/")
}

// Set is a list of rules, made ready for matching. It never changes.
type Set struct {
	Rules    []Rule
	matchers []matcher
	// A path is looked up whole, and by its beginnings of these lengths, so that many rules cost no more than few.
	byPath       map[string][]entry
	startLengths []int
	// anyPath has the rules without paths.
	anyPath []int
}

type matcher struct{ sites, methods, agents, fingerprints patterns }

type entry struct {
	pattern
	rule int
}

// NewSet compiles rules.
func NewSet(rules []Rule) *Set {
	s := &Set{Rules: rules, byPath: map[string][]entry{}}
	for i, r := range rules {
		m := matcher{sites: compileAll(r.Sites), methods: compileAll(r.Methods), fingerprints: compileAll(r.Fingerprints)}
		for _, agent := range r.UserAgents {
			if agent != "" && !strings.Contains(agent, "*") {
				agent = "*" + agent + "*"
			}
			m.agents = append(m.agents, compile(agent))
		}
		if s.matchers = append(s.matchers, m); len(r.Paths) == 0 {
			s.anyPath = append(s.anyPath, i)
		}
		for _, text := range r.Paths {
			for _, p := range pathPatterns(text) {
				if s.byPath[p.start] = append(s.byPath[p.start], entry{p, i}); len(p.rest) > 0 {
					s.startLengths = append(s.startLengths, len(p.start))
				}
			}
		}
	}
	slices.Sort(s.startLengths)
	s.startLengths = slices.Compact(s.startLengths)
	return s
}

// Find returns, in order, the places in Rules of those that match, leaving statuses, countries and networks aside.
func (s *Set) Find(r *Request) (found []int) {
	if len(s.Rules) == 0 {
		return nil
	}
	var agent, method string
	consider := func(rule int) {
		m := &s.matchers[rule]
		if m.agents != nil && agent == "" {
			agent = fold(r.UserAgent)
		}
		if m.methods != nil && method == "" {
			method = foldMethod(r.Method)
		}
		if (m.methods == nil || m.methods.matchAny(method)) && (m.sites == nil || m.sites.matchAny(r.Host) || m.sites.matchAny(r.SiteNames...)) &&
			(m.agents == nil || m.agents.matchAny(agent)) && (m.fingerprints == nil || m.fingerprints.matchAny(r.Fingerprint)) &&
			(!r.Credentials || !s.Rules[rule].Probing) {
			found = append(found, rule)
		}
	}
	for _, rule := range s.anyPath {
		consider(rule)
	}
	paths := readings(make([]string, 0, 3), r.Target)
	lookUp := func(path string, length int) {
		for _, e := range s.byPath[path[:length]] {
			// We cannot know which reading the upstream takes, so only a plain path earns an exemption.
			if e.matches(path) && (len(paths) == 1 || s.Rules[e.rule].Action != Exempt) {
				consider(e.rule)
			}
		}
	}
	for _, path := range paths {
		for i := 0; i < len(s.startLengths) && s.startLengths[i] < len(path); i++ {
			lookUp(path, s.startLengths[i])
		}
		lookUp(path, len(path))
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// foldMethod spares the commonest an allocation.
func foldMethod(method string) string {
	if method == "GET" {
		return "get"
	}
	return fold(method)
}

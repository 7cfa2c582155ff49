// Package lists keeps the named address lists: where each comes from, and its last good copy.
package lists

import (
	"fmt"
	"regexp"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/lists/parse"
)

// Kind says what a list does to its addresses.
type Kind string

// The kinds.
const (
	Block   Kind = "block"
	Allow   Kind = "allow"
	Proxies Kind = "proxies"
)

// Spec is what the operator asked for. With neither File nor URL, the list is a
// copy that nothing updates. The store holds it as JSON.
type Spec struct {
	Name    string        `json:"name"`
	Kind    Kind          `json:"kind"`
	File    string        `json:"file,omitzero"`
	URL     string        `json:"url,omitzero"`
	Refresh time.Duration `json:"refresh_ns,omitzero"`
	// AllowEmpty lets an empty list replace one that has entries.
	AllowEmpty bool `json:"allow_empty,omitzero"`
	Configured bool `json:"configured,omitzero"`
}

// List is a spec and its last good copy. It never changes once it is in a catalog.
type List struct {
	Spec
	Format string `json:"format"`
	// Updated is zero until a configured URL has first answered.
	Updated time.Time `json:"updated"`
	// Stamp tells this version of the source from the next.
	Stamp    stamp    `json:"stamp"`
	Warnings []string `json:"warnings,omitzero"`
	Skipped  int      `json:"skipped,omitzero"`
	// Awaits is set in a list that has left the configuration. It names those that came
	// in its place and have no copy yet. Until they have, it stays in force as it is.
	Awaits []string  `json:"awaits,omitzero"`
	Set    *cidr.Set `json:"-"`
}

// stored reports whether the store should have a copy.
func (l *List) stored() bool { return !l.Inline() && !l.Updated.IsZero() }

// Source names the file or the URL, without the parts of a URL that can hold a key.
func (s *Spec) Source() string {
	if s.URL != "" {
		return Redact(s.URL)
	}
	return s.File
}

// Inline reports whether the entries stand in the configuration itself.
func (s *Spec) Inline() bool { return s.Configured && s.File == "" && s.URL == "" }

// An imported list's name has no dot, and a configured one's has.
var importedName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)

const leastRefresh = time.Second

func (s *Spec) validate() error {
	switch {
	case !s.Configured && !importedName.MatchString(s.Name):
		return fmt.Errorf("%.70q cannot name a list: use up to 64 letters, digits, - and _", s.Name)
	case s.Kind != Block && s.Kind != Allow && s.Kind != Proxies:
		return fmt.Errorf("%.40q is not a kind of list: use block, allow or proxies", s.Kind)
	case s.URL == "":
		return nil
	case s.Refresh < leastRefresh:
		return fmt.Errorf("a URL can be refreshed at most every %v", leastRefresh)
	}
	return CheckURL(s.URL)
}

func (c *Catalog) parse(now time.Time, spec Spec, data []byte, version stamp) (*List, error) {
	parsed, err := parse.List(data, now, c.most(spec.Kind))
	if err != nil {
		if source := spec.Source(); source != "" {
			err = fmt.Errorf("%s: %w", source, err)
		}
		return nil, err
	}
	return &List{Spec: spec, Format: parsed.Format, Updated: now, Stamp: version, Warnings: parsed.Warnings, Skipped: parsed.Skipped, Set: parsed.Set}, nil
}

// DefaultRefresh is how often a URL is fetched unless the operator says otherwise.
const DefaultRefresh = 6 * time.Hour

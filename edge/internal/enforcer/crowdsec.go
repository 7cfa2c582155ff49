package enforcer

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gaissmai/bart"
	"go4.org/netipx"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/lists"
)

const (
	// The stream of changes can miss one, so all decisions are asked for now and then.
	allDecisionsEvery = 10 * time.Minute
	// mostDecisions is more than the real ones that fit in an answer.
	mostDecisions = 200_000
)

// CrowdSec is a local API whose bans are enforced here.
type CrowdSec struct {
	// URL is empty if there is none. KeyFile holds the key from "cscli bouncers add".
	URL, KeyFile string
	Every        time.Duration
}

// List describes the block list that holds its decisions.
func (c CrowdSec) List() lists.Spec {
	return lists.Spec{Name: "crowdsec.url", Kind: lists.Block, URL: c.stream(), Refresh: c.Every, AllowEmpty: true, Configured: true}
}

func (c CrowdSec) stream() string { return strings.TrimSuffix(c.URL, "/") + "/v1/decisions/stream" }

// bouncer fetches one list in CrowdSec's own way. The catalog fetches one at a time.
type bouncer struct {
	Workers
	config CrowdSec
	// shielded gives the sources that no decision may hit. spared are those that were last cut out of one.
	shielded func(now time.Time) []netip.Prefix
	spared   []netip.Prefix
	// decisions holds each ban's end. It was last complete at that time, which is zero after a failure.
	decisions map[netip.Prefix]time.Time
	complete  time.Time
}

type decision struct{ Scope, Type, Value, Duration string }

func (b *bouncer) Fetch(ctx context.Context, d lists.Download) lists.Fetched {
	if b.config.URL == "" || d.URL != b.config.stream() {
		return b.Workers.Fetch(ctx, d)
	}
	now := time.Now()
	all := now.Sub(b.complete) > allDecisionsEvery || len(b.decisions) > mostDecisions
	added, deleted, err := b.ask(ctx, all)
	if err != nil {
		b.complete = time.Time{}
		return lists.Fetched{Failure: &lists.Failure{Cause: err.Error()}}
	}
	if all {
		b.decisions, b.complete = map[netip.Prefix]time.Time{}, now
	}
	changed := all
	for _, gone := range deleted {
		if prefix, ok := gone.banned(); ok && b.decisions[prefix].After(now) {
			delete(b.decisions, prefix)
			changed = true
		}
	}
	for _, made := range added {
		lasts, err := time.ParseDuration(made.Duration)
		if prefix, ok := made.banned(); ok && err == nil && now.Add(lasts).After(b.decisions[prefix]) {
			b.decisions[prefix], changed = now.Add(lasts), true
		}
	}
	spared, holes := b.findHoles(now)
	if !changed && slices.Equal(spared, b.spared) {
		return lists.Fetched{Unchanged: true}
	}
	b.spared = spared
	maps.DeleteFunc(b.decisions, func(_ netip.Prefix, end time.Time) bool { return !end.After(now) })
	var set cidr.SetBuilder
	for prefix, end := range b.decisions {
		for _, piece := range without(prefix, holes[prefix]) {
			set.Add(piece, end)
		}
	}
	return lists.Fetched{Set: set.Set(), Format: "crowdsec"}
}

// findHoles returns the shielded sources that decisions overlap: in order, and by decision.
func (b *bouncer) findHoles(now time.Time) (spared []netip.Prefix, holes map[netip.Prefix][]netip.Prefix) {
	var shielded bart.Lite
	for _, source := range b.shielded(now) {
		shielded.Insert(source)
	}
	if shielded.Size() == 0 {
		return nil, nil
	}
	holes = map[netip.Prefix][]netip.Prefix{}
	for prefix := range b.decisions {
		if shielded.OverlapsPrefix(prefix) {
			holes[prefix] = slices.AppendSeq(slices.Collect(shielded.Subnets(prefix)), shielded.Supernets(prefix))
			spared = append(spared, holes[prefix]...)
		}
	}
	slices.SortFunc(spared, netip.Prefix.Compare)
	return spared, holes
}

func without(prefix netip.Prefix, holes []netip.Prefix) []netip.Prefix {
	if len(holes) == 0 {
		return []netip.Prefix{prefix}
	}
	var rest netipx.IPSetBuilder
	rest.AddPrefix(prefix)
	for _, hole := range holes {
		rest.RemovePrefix(hole)
	}
	set, _ := rest.IPSet() // The prefixes are valid.
	return set.Prefixes()
}

func (b *bouncer) ask(ctx context.Context, all bool) (added, deleted []decision, err error) {
	key, err := os.ReadFile(b.config.KeyFile)
	if err != nil {
		return nil, nil, err
	}
	header := http.Header{"X-Api-Key": {strings.TrimSpace(string(key))}}
	status, answer, err := b.Request(ctx, http.MethodGet, fmt.Sprint(b.config.stream(), "?startup=", all), header, nil)
	switch {
	case err != nil:
		return nil, nil, err
	case status == http.StatusForbidden:
		return nil, nil, fmt.Errorf(`CrowdSec refuses the key in %s: make one with "cscli bouncers add hv-edge"`, b.config.KeyFile)
	case status != http.StatusOK:
		return nil, nil, fmt.Errorf("the server answered %d %s", status, http.StatusText(status))
	// The answer comes by way of the worker. A real decision has several commas, and any element needs one.
	case bytes.Count(answer, []byte(",")) > 4*mostDecisions:
		return nil, nil, errors.New("the answer has too many decisions")
	}
	var stream struct{ New, Deleted []decision }
	if err := json.Unmarshal(answer, &stream); err != nil {
		return nil, nil, fmt.Errorf("the answer is not CrowdSec's: %w", err)
	}
	return stream.New, stream.Deleted, nil
}

// banned leaves out captchas, and decisions about countries or users.
func (d decision) banned() (netip.Prefix, bool) {
	prefix, err := cidr.Parse(d.Value)
	return prefix, err == nil && strings.EqualFold(d.Type, "ban") && (strings.EqualFold(d.Scope, "ip") || strings.EqualFold(d.Scope, "range"))
}

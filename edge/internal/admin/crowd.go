package admin

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
)

const (
	// A trait is named if it has this share, in per cent, of at least this many requests.
	leastShare, leastRequests = 10, 20
	// Nearly every browser's user agent has these parts.
	commonAgent      = "Mozilla/5.0 ( AppleWebKit/537.36 (KHTML, like Gecko) Chrome/ Safari/537.36"
	recordCrowdEvery = time.Minute
)

// crowd returns what the strangers have in common, the commonest first.
func (a *Admin) crowd() []control.Trait {
	heard, traits := a.Supervisor.Crowd(), []control.Trait{}
	add := func(kind, name string, count int) {
		if share := min(100, 100*count/max(1, heard.Requests)); heard.Requests >= leastRequests && share >= leastShare {
			name = bans.CleanEvidence(control.Evidence{UserAgent: name}).UserAgent
			traits = append(traits, withRemedy(control.Trait{Kind: kind, Name: name, Percent: share}))
		}
	}
	systems := map[uint32]int{}
	for prefix, count := range heard.Networks {
		if place := a.place(prefix); place.ASN != 0 {
			systems[place.ASN] += count
		} else {
			add("network", prefix.String(), count)
		}
	}
	for number, count := range systems {
		add("asn", fmt.Sprint(number), count)
	}
	for prefix, count := range heard.Subnets {
		add("subnet", prefix.String(), count)
	}
	// A crowd must not be able to have us suggest a rule that refuses everyone.
	maps.DeleteFunc(heard.Fingerprints, func(name string, _ int) bool { return name == "" })
	maps.DeleteFunc(heard.UserAgents, func(name string, _ int) bool {
		return strings.Contains(name, "*") || name != "" && (len(name) < 6 || strings.Contains(commonAgent, name))
	})
	maps.DeleteFunc(heard.Paths, func(name string, _ int) bool {
		return len(name) < 3 || strings.ContainsAny(name[1:2], "/.*") || strings.ContainsAny(name[:len(name)-1], `*%\`)
	})
	for kind, counts := range map[string]map[string]int{"fingerprint": heard.Fingerprints, "user_agent": heard.UserAgents, "path": heard.Paths} {
		for name, count := range counts {
			add(kind, name, count)
		}
	}
	slices.SortFunc(traits, func(x, y control.Trait) int {
		return cmp.Or(y.Percent-x.Percent, strings.Compare(y.Kind, x.Kind), strings.Compare(x.Name, y.Name))
	})
	return traits[:min(len(traits), busiestRows)]
}

func withRemedy(t control.Trait) control.Trait {
	switch t.Kind {
	case "network", "subnet":
		t.Remedy = fmt.Sprintf("hv-edge ban %s --for 1h", t.Name)
	case "asn":
		t.Remedy = fmt.Sprintf(`[[rule]] asns = [%s], action = "refuse"`, t.Name)
	default:
		t.Remedy = fmt.Sprintf(`[[rule]] %ss = [%s], action = "refuse"`, t.Kind, strconv.Quote(t.Name))
	}
	return t
}

// notePressure needs the lock of seen. It records what runs short, and who is behind that.
func (a *Admin) notePressure(now time.Time, scarce []string) {
	s := &a.seen
	if len(scarce) == 0 && s.scarce != nil {
		a.announce(now, "relieved", fmt.Sprintf("nothing is scarce any more, after %v", now.Sub(s.scarceSince).Round(time.Second)))
		s.scarce, s.crowdAt = nil, time.Time{}
	}
	if slices.ContainsFunc(scarce, func(name string) bool { return !slices.Contains(s.scarce, name) }) {
		if s.scarce == nil {
			s.scarceSince = now
		}
		s.scarce = append(s.scarce, scarce...)
		a.announce(now, "pressure", "short of: "+strings.Join(scarce, ", "))
	}
	if s.scarce == nil || now.Sub(s.crowdAt) < recordCrowdEvery {
		return
	}
	for _, t := range a.crowd() {
		prefix, _ := netip.ParsePrefix(t.Name) // Most traits are none.
		s.crowdAt = now
		a.history.Add(control.Record{Time: now, Event: "crowd", Prefix: prefix, Reason: t.Kind + " " + t.Name, Count: uint64(t.Percent)})
	}
}

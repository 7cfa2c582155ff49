package cli

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/hv-edge/hv-edge/edge/control"
)

// banGroups name the group that a ban belongs to.
var banGroups = map[string]func(control.Ban) string{
	"country": func(b control.Ban) string { return b.Country },
	"asn":     func(b control.Ban) string { return describeNetwork(b.Place) },
	"reason": func(b control.Ban) string {
		// After the rule come details, which a client may have chosen.
		if rule, _, _ := strings.Cut(b.Reason, ": "); b.Origin == "auto" {
			return rule
		}
		return b.Reason
	},
	"subnet": func(b control.Ban) string {
		bits := 48
		if b.Prefix.Addr().Is4() {
			bits = 24
		}
		return netip.PrefixFrom(b.Prefix.Addr(), min(bits, b.Prefix.Bits())).Masked().String()
	},
}

type banGroup struct {
	Name    string `json:"name"`
	Bans    int    `json:"bans"`
	Dropped uint64 `json:"dropped"`
}

// mostGroups fit on a screen.
const mostGroups = 20

func (a *app) showBanGroups(by string, each func(func(control.Ban) error) error) error {
	byName, total := map[string]banGroup{}, 0
	if err := each(func(b control.Ban) error {
		name := banGroups[by](b)
		byName[name], total = banGroup{name, byName[name].Bans + 1, byName[name].Dropped + b.Dropped}, total+1
		return nil
	}); err != nil {
		return err
	}
	groups := slices.AppendSeq([]banGroup{}, maps.Values(byName))
	slices.SortFunc(groups, func(x, y banGroup) int { return cmp.Or(cmp.Compare(y.Bans, x.Bans), cmp.Compare(x.Name, y.Name)) })
	return a.show(groups, func() {
		if total == 0 {
			a.printLine("No bans.")
			return
		}
		t := newTable(">BANS", ">SHARE", ">DROPPED", strings.ToUpper(by))
		for _, g := range groups[:min(len(groups), mostGroups)] {
			t.add(commas(g.Bans), commas((200*g.Bans/total+1)/2)+"%", commas(g.Dropped), cmp.Or(g.Name, "-"))
		}
		t.write(a.out)
		a.printLine("")
		a.printLine("%s in %s.", plural(total, "ban"), plural(len(groups), "group"))
		if len(groups) > mostGroups {
			a.printLine("These are the largest; --json gives them all.")
		} else if len(groups) == 1 && groups[0].Name == "" && by != "reason" {
			a.printLine("Countries and networks come from the files in geo.files.")
		}
	})
}

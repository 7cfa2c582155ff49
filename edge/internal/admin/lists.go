package admin

import (
	"cmp"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/lists"
	"github.com/hv-edge/hv-edge/edge/internal/lists/parse"
)

// examples is how many prefixes an answer names before it only counts them.
const examples = 5

func (a *Admin) mountLists(mux *http.ServeMux) {
	mux.Handle(control.RouteListImport, route(a.importList))
	mux.Handle(control.RouteListRemove, withBody(a, a.removeList))
	mux.Handle(control.RouteLists, route(func(now time.Time, _ *http.Request) ([]control.List, error) {
		a.countDrops(now)
		rows := []control.List{}
		for _, l := range a.Catalog.Lists() {
			rows = append(rows, a.listRow(now, l))
		}
		return rows, nil
	}))
}

func (a *Admin) importList(_ time.Time, r *http.Request) (result control.ListChange, err error) {
	query := r.URL.Query()
	spec := lists.Spec{
		Name: query.Get("name"), Kind: lists.Kind(cmp.Or(query.Get("kind"), string(lists.Block))),
		File: query.Get("file"), URL: query.Get("url"), AllowEmpty: query.Get("allow_empty") == "true",
	}
	if spec.File != "" && !filepath.IsAbs(spec.File) {
		return result, refusef("the file to follow needs an absolute path")
	}
	if spec.URL != "" {
		if spec.Refresh, err = time.ParseDuration(cmp.Or(query.Get("refresh"), lists.DefaultRefresh.String())); err != nil {
			return result, refusal{err}
		}
	}
	data, err := lists.ReadAll(r.Body, r.ContentLength)
	if err != nil {
		return result, refusal{err}
	}
	change, err := a.Catalog.Import(r.Context(), spec, data)
	if err != nil {
		return result, err
	}
	result = control.ListChange{List: a.listRow(time.Now(), change.List), Skipped: change.Skipped}
	result.Added, result.SomeAdded = change.Set.Without(change.Before, examples)
	result.Removed, result.SomeRemoved = change.Before.Without(change.Set, examples)
	if change.Unfollowed != nil {
		result.Warnings = append(result.Warnings, fmt.Sprintf("this is a copy, which the daemon cannot keep up to date: %v", change.Unfollowed))
	}
	a.Logger.Info("list imported", "name", spec.Name, "kind", spec.Kind, "entries", result.Entries, "added", result.Added, "removed", result.Removed)
	a.note(time.Now(), "list", caller(r), "imported the %s list %s; entries: %d, added: %d, removed: %d", spec.Kind, spec.Name, result.Entries, result.Added, result.Removed)
	return result, nil
}

func (a *Admin) removeList(now time.Time, by string, req control.ListRemoveRequest) (control.List, error) {
	l, err := a.Catalog.Remove(req.Name)
	if err != nil {
		return control.List{}, err
	}
	a.Logger.Info("list removed", "name", l.Name)
	a.note(now, "list", by, "removed the %s list %s", l.Kind, l.Name)
	defer a.effects.forgetList(l.Name)
	return a.listRow(now, l), nil
}

func (a *Admin) listRow(now time.Time, l *lists.List) control.List {
	row := control.List{
		Name: l.Name, Kind: string(l.Kind), Format: l.Format, Entries: l.Set.Running(now), Source: l.Source(),
		Refresh: l.Refresh, Configured: l.Configured, Updated: expiry(now, l.Updated), Warnings: append([]string{}, l.Warnings...),
		Effect: a.effects.ofList(now, l.Name),
	}
	if problem := a.Catalog.Problem(l.Name); problem != nil {
		row.Problem = problem.Error()
	}
	if l.Awaits != nil {
		row.Warnings = append(row.Warnings, "it has left the configuration, and stays only until this has been fetched: "+strings.Join(l.Awaits, ", "))
	}
	if l.Set.Len() == 0 && !l.Updated.IsZero() {
		row.Warnings = append(row.Warnings, "it has no entries")
	}
	if l.Kind == lists.Block {
		row.Warnings = slices.Concat(row.Warnings, parse.Reserved(now, l.Set), a.warnAllowed(now, l))
	} else if strings.HasPrefix(row.Source, "http:") {
		row.Warnings = append(row.Warnings, "it comes over plain http, so anyone on the way can add themselves")
	}
	if l.Kind != lists.Block {
		row.Warnings = append(row.Warnings, warnVeryWide(l)...)
	}
	return row
}

// warnVeryWide points out an entry that allows much of the internet, and so switches the edge off for it.
func warnVeryWide(l *lists.List) []string {
	const widest4, widest6 = 8, 7
	for prefix := range l.Set.All() {
		if prefix.Bits() < widest6 || prefix.Addr().Is4() && prefix.Bits() < widest4 {
			return []string{fmt.Sprintf("no one in all of %v can be banned any more", prefix)}
		}
	}
	return nil
}

func (a *Admin) warnAllowed(now time.Time, l *lists.List) []string {
	var allowed []string
	for _, entry := range a.Allowed.All(now) {
		if l.Set.Overlaps(now, entry.Prefix) {
			allowed = append(allowed, fmt.Sprintf("%s (%s)", cidr.Text(entry.Prefix), entry.Kind))
		}
	}
	if allowed = slices.Compact(allowed); len(allowed) > examples {
		allowed = append(allowed[:examples], fmt.Sprintf("and %d more", len(allowed)-examples))
	}
	if len(allowed) == 0 {
		return nil
	}
	return []string{"it covers addresses that are never dropped: " + strings.Join(allowed, ", ")}
}

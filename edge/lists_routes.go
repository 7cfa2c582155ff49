package edge

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/address"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/catalog"
	"github.com/hv-edge/hv-edge/edge/internal/listfile"
)

// examples is how many prefixes an answer names before it only counts them.
const examples = 5

func (e *Edge) mountLists(mux *http.ServeMux) {
	mux.Handle(control.RouteListImport, route(e.importList))
	mux.Handle(control.RouteListRemove, withBody(e.removeList))
	mux.Handle(control.RouteLists, route(func(now time.Time, _ *http.Request) ([]control.List, error) {
		rows := []control.List{}
		for _, l := range e.lists.catalog.Lists() {
			rows = append(rows, e.listRow(now, l))
		}
		return rows, nil
	}))
}

func (e *Edge) importList(_ time.Time, r *http.Request) (result control.ListChange, err error) {
	query := r.URL.Query()
	spec := catalog.Spec{
		Name: query.Get("name"), Kind: catalog.Kind(cmp.Or(query.Get("kind"), string(catalog.Block))),
		File: query.Get("file"), URL: query.Get("url"), AllowEmpty: query.Get("allow_empty") == "true",
	}
	if spec.File != "" && !filepath.IsAbs(spec.File) {
		return result, refusef("the file to follow needs an absolute path")
	}
	if spec.URL != "" {
		if spec.Refresh, err = time.ParseDuration(cmp.Or(query.Get("refresh"), defaultRefresh.String())); err != nil {
			return result, refusal{err}
		}
	}
	data, err := catalog.ReadAll(r.Body, r.ContentLength)
	if err != nil {
		return result, refusal{err}
	}
	change, err := e.lists.catalog.Import(r.Context(), spec, data)
	if err != nil {
		return result, catalogError(err)
	}
	result = control.ListChange{List: e.listRow(time.Now(), change.List), Skipped: change.Skipped}
	result.Added, result.SomeAdded = change.Set.Without(change.Before, examples)
	result.Removed, result.SomeRemoved = change.Before.Without(change.Set, examples)
	if change.Unfollowed != nil {
		result.Warnings = append(result.Warnings, fmt.Sprintf("this is a copy, which the daemon cannot keep up to date: %v", change.Unfollowed))
	}
	e.config.Logger.Info("list imported", "name", spec.Name, "kind", spec.Kind, "entries", result.Entries, "added", result.Added, "removed", result.Removed)
	return result, nil
}

func (e *Edge) removeList(now time.Time, req control.ListRemoveRequest) (control.List, error) {
	l, err := e.lists.catalog.Remove(req.Name)
	if err != nil {
		return control.List{}, catalogError(err)
	}
	e.config.Logger.Info("list removed", "name", l.Name)
	return e.listRow(now, l), nil
}

func catalogError(err error) error {
	if _, refused := errors.AsType[catalog.Refusal](err); refused {
		return refusal{err}
	}
	return err
}

// enforceLists puts the catalog in force: who is spared first, so that no one is dropped in between.
func (e *Edge) enforceLists() error {
	e.lists.respare()
	sparing := e.applyAllowed()
	e.lists.publishBlocked()
	e.front.CloseBarred()
	blocking := e.mirror.syncListed()
	e.releaseListGarbage(time.Now())
	return kernelFailure(errors.Join(sparing, blocking))
}

// releaseListGarbage returns what reading a large list took, which an idle daemon would hold for minutes.
func (e *Edge) releaseListGarbage(now time.Time) {
	const large = 100_000
	if slices.ContainsFunc(e.table.Lists(), func(l bans.BlockList) bool { return l.Set.Running(now) > large }) {
		debug.FreeOSMemory()
	}
}

func (e *Edge) listRow(now time.Time, l *catalog.List) control.List {
	row := control.List{
		Name: l.Name, Kind: string(l.Kind), Format: l.Format, Entries: l.Set.Running(now), Source: l.Source(),
		Refresh: l.Refresh, Configured: l.Configured, Updated: expiry(now, l.Updated), Warnings: append([]string{}, l.Warnings...),
	}
	if problem := e.lists.catalog.Problem(l.Name); problem != nil {
		row.Problem = problem.Error()
	}
	if l.Set.Len() == 0 && !l.Updated.IsZero() {
		row.Warnings = append(row.Warnings, "it has no entries")
	}
	if l.Kind == catalog.Block {
		row.Warnings = slices.Concat(row.Warnings, listfile.Reserved(now, l.Set), e.warnSpared(now, l))
	} else if strings.HasPrefix(row.Source, "http:") {
		row.Warnings = append(row.Warnings, "it comes over plain http, so anyone on the way can add themselves")
	}
	if l.Kind != catalog.Block {
		row.Warnings = append(row.Warnings, warnVast(l)...)
	}
	return row
}

// warnVast points out an entry that spares much of the internet, and so switches the edge off for it.
func warnVast(l *catalog.List) []string {
	const widest4, widest6 = 8, 7
	for prefix := range l.Set.All() {
		if prefix.Bits() < widest6 || prefix.Addr().Is4() && prefix.Bits() < widest4 {
			return []string{fmt.Sprintf("no one in all of %v can be banned any more", prefix)}
		}
	}
	return nil
}

func (e *Edge) warnSpared(now time.Time, l *catalog.List) []string {
	var spared []string
	for _, entry := range e.lists.spared.All(now) {
		if l.Set.Overlaps(now, entry.Prefix) {
			spared = append(spared, fmt.Sprintf("%s (%s)", address.Text(entry.Prefix), entry.Kind))
		}
	}
	if spared = slices.Compact(spared); len(spared) > examples {
		spared = append(spared[:examples], fmt.Sprintf("and %d more", len(spared)-examples))
	}
	if len(spared) == 0 {
		return nil
	}
	return []string{"it covers addresses that are never dropped: " + strings.Join(spared, ", ")}
}

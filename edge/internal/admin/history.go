package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/history"
)

// whyRecords is how much of an address's history "why" shows.
const whyRecords = 12

func readQuery(r *http.Request) (q history.Query, err error) {
	err = q.Prefix.UnmarshalText([]byte(r.FormValue("prefix")))
	for name, field := range map[string]*time.Time{"since": &q.Since, "until": &q.Until} {
		if text := r.FormValue(name); text != "" && err == nil {
			err = field.UnmarshalText([]byte(text))
		}
	}
	if err != nil {
		return q, refusal{err}
	}
	q.Prefix, q.Events = cidr.Masked(q.Prefix), r.Form["event"]
	for _, event := range q.Events {
		if !slices.Contains(control.Events(), event) {
			return q, refusef("unknown event %.40q", event)
		}
	}
	return q, nil
}

// complete makes a record ready to be shown.
func (a *Admin) complete(r control.Record) control.Record {
	if r.Place = a.place(r.Prefix); r.Evidence == nil {
		r.Evidence = []control.Evidence{}
	}
	return r
}

// unhurried lets an answer take as long as its reader does, or until the request ends.
func unhurried(w http.ResponseWriter, r *http.Request) (done func() bool) {
	out := http.NewResponseController(w)
	_ = out.SetWriteDeadline(time.Time{}) // A writer without deadlines has none to lift.
	return context.AfterFunc(r.Context(), func() { _ = out.SetWriteDeadline(time.Now()) })
}

func (a *Admin) serveHistory(w http.ResponseWriter, r *http.Request) {
	defer unhurried(w, r)()
	w.Header().Set("Content-Type", "application/jsonl")
	encoder, begun := json.NewEncoder(w), false
	write := func(record control.Record) error { begun = true; return encoder.Encode(a.complete(record)) }
	q, err := readQuery(r)
	if err == nil && r.FormValue("follow") == "true" {
		err = a.history.Follow(r.Context(), q, write, func() error { begun = true; return http.NewResponseController(w).Flush() })
	} else if err == nil {
		err = a.history.Read(r.Context(), q, write)
	}
	if err != nil && begun {
		// The caller must not take a part for the whole.
		panic(http.ErrAbortHandler)
	} else if err != nil {
		fail(w, err)
	}
}

// explainPast adds the address's latest records.
func (a *Admin) explainPast(ctx context.Context, q history.Query, why *control.Why) {
	q.Prefix, why.History = cidr.Single(why.Address), []control.Record{}
	err := a.history.Read(ctx, q, func(r control.Record) error {
		// A long attack's sums must not crowd out the ban that they follow.
		if why.HistoryCount++; len(why.History) == whyRecords {
			oldest := max(0, slices.IndexFunc(why.History[:whyRecords/2], func(r control.Record) bool { return r.Origin == "" }))
			why.History = slices.Delete(why.History, oldest, oldest+1)
		}
		why.History = append(why.History, r)
		return nil
	})
	for i, r := range why.History {
		why.History[i] = a.complete(r)
	}
	if err != nil && !errors.Is(err, history.ErrOff) {
		why.HistoryProblem = err.Error()
	}
}

func (a *Admin) report(now time.Time, r *http.Request) (control.Report, error) {
	q, err := readQuery(r)
	until := cmp.Or(q.Until, now)
	since := cmp.Or(q.Since, until.Add(-24*time.Hour))
	if err != nil || !since.Before(until) || until.Sub(since) > longestDuration {
		return control.Report{}, cmp.Or(err, refusef("the period must end after it begins, and within 100 years"))
	}
	report, err := a.history.Report(r.Context(), since, until, a.atlas.Locate)
	for i, trait := range report.Crowd {
		report.Crowd[i] = withRemedy(trait)
	}
	for i, incident := range report.Incidents {
		report.Incidents[i] = a.complete(incident)
	}
	report.Host = hostname()
	return report, err
}

func (a *Admin) erase(now time.Time, by string, req control.EraseRequest) (result control.EraseResult, err error) {
	if !req.Prefix.IsValid() {
		return result, refusef("name the address or prefix to erase")
	}
	prefix := cidr.Masked(req.Prefix)
	if source := a.Guard.Source(prefix.Addr()); cidr.Covers(source, prefix) {
		prefix = source
	}
	a.Table.Expire(now)
	inside := slices.DeleteFunc(a.Table.All(), func(b bans.Ban) bool { return !cidr.Covers(prefix, b.Prefix) })
	a.Table.Remove(slices.DeleteFunc(slices.Clone(inside), func(b bans.Ban) bool { return b.Running(now) }))
	a.Journal.Forget(prefix)
	result = control.EraseResult{Prefix: prefix, Remaining: a.banRows(now, distinct(running(now, inside)))}
	result.Copies, _ = fs.Glob(os.DirFS(a.StateDir), "bans.db.*") // The pattern is valid.
	result.Copies = append([]string{}, result.Copies...)
	if result.Erased, err = a.history.Erase(prefix); err == nil {
		a.note(now, "erased", by, "records: %d", result.Erased)
	}
	return result, errors.Join(err, a.Watcher.Erase(now, prefix), a.Commit(nil), a.CompactStore())
}

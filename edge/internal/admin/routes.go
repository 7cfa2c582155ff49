package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/history"
	"github.com/hv-edge/hv-edge/edge/internal/lists"
)

// Room for the manual quota's worth of IPv6 prefixes in one request.
const maxRequestBytes = 8 << 20

// refusal is an error in the request, which therefore changed nothing.
type refusal struct{ error }

func refusef(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// Mount adds the routes of package control to mux. They can change the ban
// table, so serve them to operators only.
func (a *Admin) Mount(mux *http.ServeMux) {
	a.mountLists(mux)
	mux.Handle(control.RouteBan, withBody(a, a.ban))
	mux.Handle(control.RouteUnban, withBody(a, a.unban))
	mux.Handle(control.RouteAllowAdd, withBody(a, a.allowAdd))
	mux.Handle(control.RouteAllowRemove, withBody(a, a.allowRemove))
	mux.Handle(control.RouteSetMode, withBody(a, a.setMode))
	mux.Handle(control.RouteBusiest, route(func(now time.Time, _ *http.Request) (control.Busiest, error) { return a.busiest(now), nil }))
	mux.Handle(control.RouteConns, route(func(now time.Time, _ *http.Request) ([]control.Conn, error) {
		return a.connections(now, netip.Prefix{}), nil
	}))
	mux.Handle(control.RouteAllowed, route(func(now time.Time, _ *http.Request) ([]control.Allowed, error) {
		return allowRows(now, a.Allowed.All(now)), nil
	}))
	mux.HandleFunc(control.RouteBans, a.serveBans)
	mux.HandleFunc(control.RouteHistory, a.serveHistory)
	mux.Handle(control.RouteReport, route(a.report))
	mux.Handle(control.RouteErase, withBody(a, a.erase))
	mux.Handle(control.RouteWhy, route(func(now time.Time, r *http.Request) (control.Why, error) {
		addr, err := netip.ParseAddr(r.FormValue("address"))
		if err != nil {
			return control.Why{}, refusal{err}
		}
		q, err := readQuery(r)
		if err != nil {
			return control.Why{}, err
		}
		why := a.why(now, addr)
		a.explainPast(r.Context(), q, &why)
		return why, nil
	}))
}

// caller names who has sent a request.
func caller(r *http.Request) string {
	return bans.CleanReason(cmp.Or(r.Header.Get(control.CallerHeader), "unknown"))
}

// withBody serves a change. Its record is on disk before the answer, unless the status says otherwise.
func withBody[In, Out any](a *Admin, handle func(now time.Time, by string, in In) (Out, error)) http.Handler {
	return http.MaxBytesHandler(route(func(_ time.Time, r *http.Request) (out Out, err error) {
		var in In
		decoder := json.NewDecoder(r.Body)
		// A misspelt duration must not make a ban permanent.
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&in); err != nil {
			return out, refusef("the request must be JSON of at most %d MiB: %w", maxRequestBytes>>20, err)
		}
		defer func() { _ = a.history.Flush() }()
		return handle(time.Now(), caller(r), in)
	}), maxRequestBytes)
}

func route[Out any](handle func(time.Time, *http.Request) (Out, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		out, err := handle(time.Now(), r)
		if err != nil {
			fail(w, err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(out) // It fails only if the caller has gone.
	})
}

func fail(w http.ResponseWriter, err error) {
	status := http.StatusInternalServerError
	if errors.As(err, new(refusal)) || errors.As(err, new(lists.Refusal)) || errors.Is(err, history.ErrOff) {
		status = http.StatusBadRequest
	}
	http.Error(w, err.Error(), status)
}

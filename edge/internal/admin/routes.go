package admin

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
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
	mux.Handle(control.RouteBan, withBody(a.ban))
	mux.Handle(control.RouteUnban, withBody(a.unban))
	mux.Handle(control.RouteAllowAdd, withBody(a.allowAdd))
	mux.Handle(control.RouteAllowRemove, withBody(a.allowRemove))
	mux.Handle(control.RouteSetMode, withBody(a.setMode))
	mux.Handle(control.RouteBusiest, route(func(now time.Time, _ *http.Request) (control.Busiest, error) { return a.busiest(now), nil }))
	mux.Handle(control.RouteConns, route(func(now time.Time, _ *http.Request) ([]control.Conn, error) {
		return a.connections(now, netip.Prefix{}), nil
	}))
	mux.Handle(control.RouteAllowed, route(func(now time.Time, _ *http.Request) ([]control.Allowed, error) {
		return allowRows(now, a.Allowed.All(now)), nil
	}))
	mux.Handle(control.RouteBans, route(func(now time.Time, r *http.Request) ([]control.Ban, error) {
		var within netip.Prefix
		if err := within.UnmarshalText([]byte(r.FormValue("within"))); err != nil {
			return nil, refusal{err}
		}
		filter, err := newBanFilter(within, r.FormValue("origin"))
		if err != nil {
			return nil, err
		}
		return a.selectBans(now, filter)
	}))
	mux.Handle(control.RouteWhy, route(func(now time.Time, r *http.Request) (control.Why, error) {
		addr, err := netip.ParseAddr(r.FormValue("address"))
		if err != nil {
			return control.Why{}, refusal{err}
		}
		return a.why(now, addr), nil
	}))
}

func withBody[In, Out any](handle func(time.Time, In) (Out, error)) http.Handler {
	return http.MaxBytesHandler(route(func(_ time.Time, r *http.Request) (out Out, err error) {
		var in In
		decoder := json.NewDecoder(r.Body)
		// A misspelt duration must not make a ban permanent.
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&in); err != nil {
			return out, refusef("the request must be JSON of at most %d MiB: %w", maxRequestBytes>>20, err)
		}
		return handle(time.Now(), in)
	}), maxRequestBytes)
}

func route[Out any](handle func(time.Time, *http.Request) (Out, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		out, err := handle(time.Now(), r)
		if errors.As(err, new(refusal)) || errors.As(err, new(lists.Refusal)) {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(out) // It fails only if the caller has gone.
	})
}

package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/hv-edge/hv-edge/edge/internal/certs"
	"github.com/hv-edge/hv-edge/edge/internal/ipc"
	"github.com/hv-edge/hv-edge/edge/internal/match"
	"github.com/hv-edge/hv-edge/edge/internal/sites"
	"github.com/hv-edge/hv-edge/edge/internal/upstream"
)

// Of the sites' problems of one kind, this many are named.
const mostNamed = 5

func (w *Worker) openSites(s Settings) (err error) {
	read := func(name string) ([]byte, error) { return ReadFile.Call(w.duty, w.link, name) }
	if w.Certificates, err = certs.OpenSet(s.TLS, s.StateDir, read); err != nil {
		return err
	}
	w.Certificates.Logger, w.Certificates.OnValidation = w.log, func(pending bool) { Validation.Send(w.link, pending) }
	w.sites = &sites.Table{Set: w.Certificates, Sockets: upstream.NewSockets(s.UpstreamSockets), Read: read, Log: w.log}
	w.book.Locate = w.atlas.Locate
	return w.changeSites(s)
}

func (w *Worker) changeSites(s Settings) error {
	if err := w.sites.Change(s.TLS, s.Sites); err != nil {
		return err
	}
	if !slices.ContainsFunc(s.Rules, func(r match.Rule) bool { return r.NeedsPlace() }) {
		s.GeoFiles = nil
	}
	w.geoFiles.Store(&s.GeoFiles)
	w.refreshGeo()
	w.book.Set(s.Rules)
	w.accessLog.Set(s.AccessLog)
	return nil
}

func (w *Worker) refreshGeo() { _ = w.atlas.Refresh(*w.geoFiles.Load()) } // The enforcer reports the same.

func (w *Worker) openAccessLog() (io.WriteCloser, error) {
	file, err := OpenAccessLog.Call(context.Background(), w.link, ipc.None{})
	if err != nil || len(file.FDs) != 1 {
		return nil, cmp.Or(err, errors.New("no descriptor is left"))
	}
	return os.NewFile(uintptr(file.FDs[0]), "its file"), nil
}

// reportSome makes one problem of many.
func (w *Worker) reportSome(subject string, problems []error) {
	var texts []string
	for _, problem := range problems {
		texts = append(texts, problem.Error())
	}
	if slices.Sort(texts); len(texts) > mostNamed {
		texts = append(texts[:mostNamed], fmt.Sprintf("and %d more", len(texts)-mostNamed))
	}
	var err error
	if texts != nil {
		err = errors.New(strings.Join(texts, "; "))
	}
	w.problems.Set(subject, err)
}

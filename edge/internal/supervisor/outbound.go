package supervisor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/ipc"
	"github.com/hv-edge/hv-edge/edge/internal/lists"
	"github.com/hv-edge/hv-edge/edge/internal/share"
	"github.com/hv-edge/hv-edge/edge/internal/worker"
)

// A worker's own timeouts are shorter.
const outboundTimeout = 2 * time.Minute

const mostWarnings = 32

func delegate[In, Out any](ctx context.Context, s *Supervisor, method ipc.Method[In, Out], in In) (out Out, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, outboundTimeout, errors.New("the worker did not answer"))
	defer cancel()
	link, err := s.await(ctx)
	if err != nil {
		return out, err
	}
	return method.Call(ctx, link, in)
}

// Fetch has a worker download and parse a list.
func (s *Supervisor) Fetch(ctx context.Context, d lists.Download) lists.Fetched {
	f, err := delegate(ctx, s, worker.Fetch, d)
	defer func() { f.FDs.Close() }()
	if err == nil && f.Failure == nil && !f.Unchanged {
		var data []byte
		if data, err = f.FDs.Read(0, control.MaxListBytes); err == nil {
			f.Set, err = cidr.DecodeSet(data)
		}
	}
	if err != nil {
		return lists.Fetched{Failure: &lists.Failure{Cause: err.Error(), Unanswered: true}}
	}
	// These are stored, logged and shown.
	f.Format, f.Warnings = bans.CleanReason(f.Format), shortened(f.Warnings, mostWarnings)
	f.Stamp.File, f.Stamp.ETag, f.Stamp.LastModified = "", short(f.Stamp.ETag), short(f.Stamp.LastModified)
	if f.Failure != nil {
		f.Failure.Cause = short(f.Failure.Cause)
	}
	return f.Fetched
}

// short bounds a worker's text.
func short(text string) string { return fmt.Sprintf("%.2000s", text) }

func shortened(texts []string, most int) (kept []string) {
	for _, text := range texts[:min(len(texts), most)] {
		kept = append(kept, short(text))
	}
	return kept
}

// Request has a worker make an HTTP request, which follows no redirect and takes at most 30 s.
func (s *Supervisor) Request(ctx context.Context, method, url string, header http.Header, body []byte) (status int, answer []byte, err error) {
	a, err := delegate(ctx, s, worker.Request, worker.HTTPRequest{Method: method, URL: url, Header: header, Body: body})
	return a.Status, a.Body, err
}

// Connect has a worker connect to the bucket of shared bans.
func (s *Supervisor) Connect(ctx context.Context, login share.Login) (share.Bucket, error) {
	link, err := s.await(ctx)
	if err == nil {
		_, err = worker.OpenBucket.Call(ctx, link, login)
	}
	return remoteBucket{link}, err
}

type remoteBucket struct{ link *ipc.Link }

func (b remoteBucket) Read(ctx context.Context) ([]share.Entry, error) {
	return worker.ReadBucket.Call(ctx, b.link, ipc.None{})
}

func (b remoteBucket) Write(ctx context.Context, e share.Entry) error {
	_, err := worker.WriteBucket.Call(ctx, b.link, e)
	return err
}

func (b remoteBucket) Check(ctx context.Context) (time.Duration, error) {
	return worker.CheckBucket.Call(ctx, b.link, ipc.None{})
}

func (b remoteBucket) Close() { worker.CloseBucket.Send(b.link, ipc.None{}) }

// connect returns one end of a new stream, whose other end the current worker accepts.
func (s *Supervisor) connect(ctx context.Context) (ipc.FDs, error) {
	link, err := s.await(ctx)
	if err != nil {
		return nil, err
	}
	ends, err := ipc.Pair(unix.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	defer ends[1:].Close()
	worker.Connect.Send(link, ipc.Attached{FDs: ends[1:]})
	return ends[:1], nil
}

// Dial returns a private connection to the current worker.
func (s *Supervisor) Dial(ctx context.Context) (net.Conn, error) {
	end, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	return ipc.Open(end[0], net.FileConn)
}

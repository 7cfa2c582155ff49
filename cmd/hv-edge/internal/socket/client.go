// Package socket is both ends of the control socket in the state directory.
package socket

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	name        = "control.sock"
	callTimeout = time.Minute
	// uploadTimeout lets a busy host write millions of entries to its kernel.
	uploadTimeout = 15 * time.Minute
)

// withShortPath reaches the socket by a descriptor of its directory, because a
// socket's own path may not exceed 107 bytes.
func withShortPath[T any](dir string, use func(path string) (T, error)) (zero T, err error) {
	handle, err := os.OpenFile(dir, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return zero, err
	}
	defer handle.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", handle.Fd(), name))
}

// MayBeIn reports whether dir has a socket, or is closed to this user.
func MayBeIn(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, name))
	return err == nil || errors.Is(err, fs.ErrPermission)
}

// Get reads a route of the daemon in dir. The route is a pattern such as "GET /v1/bans".
func Get[Out any](ctx context.Context, dir, route string, query url.Values) (Out, error) {
	return call[Out](ctx, dir, route+"?"+query.Encode(), nil, callTimeout)
}

// Post sends in to a route of the daemon in dir.
func Post[Out, In any](ctx context.Context, dir, route string, in In) (out Out, err error) {
	body, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	return call[Out](ctx, dir, route, body, callTimeout)
}

// Upload sends body, as it is, to a route of the daemon in dir.
func Upload[Out any](ctx context.Context, dir, route string, query url.Values, body []byte) (Out, error) {
	return call[Out](ctx, dir, route+"?"+query.Encode(), body, uploadTimeout)
}

// Await is Post for work that may take any time. It ends with ctx.
func Await[Out any](ctx context.Context, dir, route string, in any) (out Out, err error) {
	body, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	return call[Out](ctx, dir, route, body, 0)
}

// Download returns a route's answer as it comes, however long that takes.
func Download(ctx context.Context, dir, route string) (io.ReadCloser, error) {
	return send(ctx, dir, route, nil, 0)
}

// Each visits the values that a route answers with as they come: those of a JSON list, or else one on each line.
func Each[T any](ctx context.Context, dir, route string, query url.Values, list bool, visit func(T) error) error {
	// Only the start is timed, since a reader may take as long as it likes.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	patience := time.AfterFunc(callTimeout, func() { cancel(os.ErrDeadlineExceeded) })
	answer, err := Download(ctx, dir, route+"?"+query.Encode())
	if patience.Stop(); err != nil {
		return err
	}
	defer answer.Close()
	decoder := json.NewDecoder(answer)
	if list {
		_, err = decoder.Token()
	}
	for err == nil && decoder.More() {
		var value T
		if err = decoder.Decode(&value); err == nil {
			if err := visit(value); err != nil {
				return err
			}
		}
	}
	if err == nil {
		_, err = decoder.Token()
	}
	if err != nil && (list || !errors.Is(err, io.EOF)) {
		return fmt.Errorf("the daemon's answer broke off, as when it stops: %w", err)
	}
	return nil
}

func call[Out any](ctx context.Context, dir, route string, body []byte, timeout time.Duration) (out Out, err error) {
	answer, err := send(ctx, dir, route, body, timeout)
	if err != nil {
		return out, err
	}
	defer answer.Close()
	if err := json.NewDecoder(answer).Decode(&out); err != nil {
		return out, fmt.Errorf("read the daemon's answer: %w", err)
	}
	return out, nil
}

func send(ctx context.Context, dir, route string, body []byte, timeout time.Duration) (io.ReadCloser, error) {
	method, target, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(ctx, method, "http://hv-edge"+target, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set(sudoHeader, url.QueryEscape(os.Getenv("SUDO_USER")))
	client := http.Client{Timeout: timeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return withShortPath(dir, func(short string) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", short) })
		},
	}}
	response, err := client.Do(request)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return nil, fmt.Errorf("no hv-edge is running with the state directory %s; start one with \"hv-edge run\", or name another with --state-dir", dir)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("no permission to use %s: run as root, or join the daemon's group to read", filepath.Join(dir, name))
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		return nil, fmt.Errorf("the daemon in %s closed the connection: it has stopped, or already has %d callers that may only read", dir, maxReaders)
	case err != nil:
		return nil, fmt.Errorf("the daemon in %s did not answer: %w", dir, errors.Unwrap(err))
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		cause, err := io.ReadAll(response.Body)
		return nil, errors.Join(errors.New(strings.TrimSpace(string(cause))), err)
	}
	return response.Body, nil
}

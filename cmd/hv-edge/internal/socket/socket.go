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

	"golang.org/x/net/netutil"
	"golang.org/x/sys/unix"
)

const (
	name        = "control.sock"
	callTimeout = time.Minute
)

// through reaches the socket by a descriptor of its directory, because a
// socket's own path may not exceed 107 bytes.
func through[T any](dir string, use func(path string) (T, error)) (zero T, err error) {
	handle, err := os.OpenFile(dir, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return zero, err
	}
	defer handle.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", handle.Fd(), name))
}

// Listen replaces any socket in dir with one that this user, its group and root
// can reach. Serve it through [Protect]. The caller must hold the directory's lock.
func Listen(dir string) (net.Listener, error) {
	path := filepath.Join(dir, name)
	if err := Remove(dir); err != nil {
		return nil, err
	}
	l, err := through(dir, func(short string) (*net.UnixListener, error) {
		return net.ListenUnix("unix", &net.UnixAddr{Name: short})
	})
	if err != nil {
		return nil, fmt.Errorf("control socket %s: %w", path, err)
	}
	l.SetUnlinkOnClose(false)
	if err := os.Chmod(path, 0o660); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return netutil.LimitListener(newListener(l), mostCallers), nil
}

// Remove deletes the socket in dir, if there is one.
func Remove(dir string) error {
	if err := os.Remove(filepath.Join(dir, name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// MayBeIn reports whether dir has a socket, or is closed to this user.
func MayBeIn(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, name))
	return err == nil || errors.Is(err, fs.ErrPermission)
}

// Get reads a route of the daemon in dir. The route is a pattern such as "GET /v1/bans".
func Get[Out any](ctx context.Context, dir, route string, query url.Values) (Out, error) {
	return call[Out](ctx, dir, route+"?"+query.Encode(), nil)
}

// Post sends in to a route of the daemon in dir.
func Post[Out, In any](ctx context.Context, dir, route string, in In) (out Out, err error) {
	body, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	return call[Out](ctx, dir, route, body)
}

func call[Out any](ctx context.Context, dir, route string, body []byte) (out Out, err error) {
	method, target, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(ctx, method, "http://hv-edge"+target, bytes.NewReader(body))
	if err != nil {
		return out, err
	}
	client := http.Client{Timeout: callTimeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return through(dir, func(short string) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", short) })
		},
	}}
	// A long upload brings its own deadline.
	if _, bounded := ctx.Deadline(); bounded {
		client.Timeout = 0
	}
	response, err := client.Do(request)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return out, fmt.Errorf("no hv-edge is running with the state directory %s; start one with \"hv-edge run\", or name another with --state-dir", dir)
	case errors.Is(err, fs.ErrPermission):
		return out, fmt.Errorf("no permission to use %s: run as root, or join the daemon's group to read", filepath.Join(dir, name))
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		return out, fmt.Errorf("the daemon in %s hung up: it has stopped, or already has %d callers that may only read", dir, mostReaders)
	case err != nil:
		return out, fmt.Errorf("the daemon in %s did not answer: %w", dir, errors.Unwrap(err))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		cause, err := io.ReadAll(response.Body)
		return out, errors.Join(errors.New(strings.TrimSpace(string(cause))), err)
	}
	if err := json.NewDecoder(response.Body).Decode(&out); err != nil {
		return out, fmt.Errorf("read the daemon's answer: %w", err)
	}
	return out, nil
}

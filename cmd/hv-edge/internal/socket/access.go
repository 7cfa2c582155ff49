package socket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os/user"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/edge/control"
)

type callerKey struct{}

// sudoHeader is the caller's own word on who ran sudo. Only an owner's is recorded.
const sudoHeader = "Hv-Sudo-User"

// Protect lets whoever can reach the socket use the server's GET routes, and
// keeps the others for root and this process's user. Set the handler first.
func Protect(server *http.Server) {
	routes := server.Handler
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		who, _ := conn.RemoteAddr().(caller)
		return context.WithValue(ctx, callerKey{}, who)
	}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		who, _ := r.Context().Value(callerKey{}).(caller)
		if !who.owner && r.Method != http.MethodGet {
			// The caller must finish sending, or it would see a broken pipe instead of the answer.
			_, _ = io.Copy(io.Discard, r.Body)
			http.Error(w, "permission denied: only root and the daemon's user can make changes; try sudo", http.StatusForbidden)
			return
		}
		if r.Method != http.MethodGet {
			r.Header.Set(control.CallerHeader, userName(who.uid, r.Header.Get(sudoHeader)))
		}
		routes.ServeHTTP(w, r)
	})
}

func userName(uid uint32, sudoer string) string {
	name := fmt.Sprint("uid ", uid)
	if known, err := user.LookupId(fmt.Sprint(uid)); err == nil {
		name = known.Username
	}
	if sudoer, err := url.QueryUnescape(sudoer); err == nil && sudoer != "" && sudoer != name {
		return fmt.Sprintf("%.32s as %s", sudoer, name)
	}
	return name
}

// peerOf asks the kernel who connected.
func peerOf(local *net.UnixConn) (peer *unix.Ucred, err error) {
	raw, err := local.SyscallConn()
	if err != nil {
		return nil, err
	}
	closed := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	return peer, errors.Join(closed, err)
}

// mayBeWorker is true of this process's children, which run as its user, and of a
// caller that has ended and so may have been one. A worker can start no process of its own.
func mayBeWorker(pid int) bool {
	// That is how a caller outside our PID namespace shows.
	if pid == 0 {
		return false
	}
	isChild := unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == nil
	return isChild || errors.Is(unix.Kill(pid, 0), unix.ESRCH)
}

package socket

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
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

// callerOf asks the kernel who connected. An unknown caller is no owner.
func callerOf(local *net.UnixConn) caller {
	who := caller{Addr: local.LocalAddr()}
	if raw, err := local.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				who.uid, who.owner = peer.Uid, peer.Uid == 0 || int(peer.Uid) == os.Geteuid()
			}
		})
	}
	return who
}

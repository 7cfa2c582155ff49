package socket

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"

	"golang.org/x/sys/unix"
)

type mayChangeKey struct{}

// Protect lets whoever can reach the socket use the server's GET routes, and
// keeps the others for root and this process's user. Set the handler first.
func Protect(server *http.Server) {
	routes := server.Handler
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		who, _ := conn.RemoteAddr().(caller)
		return context.WithValue(ctx, mayChangeKey{}, who.owner)
	}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if mayChange, _ := r.Context().Value(mayChangeKey{}).(bool); !mayChange && r.Method != http.MethodGet {
			// The caller must finish sending, or it would see a broken pipe instead of the answer.
			_, _ = io.Copy(io.Discard, r.Body)
			http.Error(w, "permission denied: only root and the daemon's user can make changes; try sudo", http.StatusForbidden)
			return
		}
		routes.ServeHTTP(w, r)
	})
}

// isOwner asks the kernel who connected. An unknown caller is no owner.
func isOwner(local *net.UnixConn) (owner bool) {
	raw, err := local.SyscallConn()
	if err != nil {
		return false
	}
	err = raw.Control(func(fd uintptr) {
		peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		owner = err == nil && (peer.Uid == 0 || int(peer.Uid) == os.Geteuid())
	})
	return owner && err == nil
}

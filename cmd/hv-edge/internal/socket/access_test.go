package socket

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// dialAs connects from a thread that is another user's, and ends with the call.
func dialAs(uid uintptr, dir string) (conn net.Conn, err error) {
	return through(dir, func(path string) (net.Conn, error) {
		done := make(chan struct{})
		go func() {
			defer close(done)
			runtime.LockOSThread()
			// unix.Setresuid would change every thread.
			if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, uid, uid, uid); errno != 0 {
				err = errno
				return
			}
			conn, err = net.Dial("unix", path)
		}()
		<-done
		return conn, err
	})
}

func TestTheGroupReadsButCannotChange(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("this needs root, to call as another user")
	}
	dir := t.TempDir()
	l, err := Listen(dir)
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{ReadTimeout: time.Minute, Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})}
	Protect(server)
	go func() { _ = server.Serve(l) }()
	defer server.Close()

	const member = 65534
	for _, c := range []struct {
		uid    uintptr
		method string
		want   int
	}{{0, "POST", 200}, {member, "GET", 200}, {member, "POST", 403}, {member, "DELETE", 403}} {
		conn, err := dialAs(c.uid, dir)
		if err != nil {
			t.Fatal(err)
		}
		var got int
		fmt.Fprintf(conn, "%s / HTTP/1.0\r\n\r\n", c.method)
		if _, err := fmt.Fscanf(conn, "HTTP/1.0 %d", &got); got != c.want {
			t.Errorf("%s by user %d: got %d (%v), want %d", c.method, c.uid, got, err, c.want)
		}
		conn.Close()
	}
}

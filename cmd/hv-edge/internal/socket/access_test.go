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
	return withShortPath(dir, func(path string) (net.Conn, error) {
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

const member = 65534

func serve(t *testing.T) (dir string) {
	if os.Geteuid() != 0 {
		t.Skip("this needs root, to call as another user")
	}
	dir = t.TempDir()
	local, err := Listen(dir)
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{ReadTimeout: time.Minute, Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})}
	Protect(server)
	go func() { _ = server.Serve(Bound(local)) }()
	t.Cleanup(func() { server.Close() })
	return dir
}

func TestTheGroupReadsButCannotChange(t *testing.T) {
	dir := serve(t)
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

func TestReadersCannotKeepAnOwnerOut(t *testing.T) {
	dir := serve(t)
	ask := func(uid uintptr) net.Conn {
		conn, err := dialAs(uid, dir)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: hv-edge\r\n\r\n")
		return conn
	}
	answered := func(conn net.Conn, within time.Duration) bool {
		_ = conn.SetReadDeadline(time.Now().Add(within))
		_, err := conn.Read(make([]byte, 1))
		return err == nil
	}
	for i := range 2 * maxCallers {
		if got := answered(ask(member), time.Minute); got != (i < maxReaders) {
			t.Fatalf("reader %d answered: %v", i, got)
		}
	}
	var last net.Conn
	for i := range maxCallers - maxReaders {
		if last = ask(0); !answered(last, time.Minute) {
			t.Fatalf("owner %d got no answer", i)
		}
	}
	waiting := ask(0)
	if answered(waiting, 100*time.Millisecond) {
		t.Fatal("a caller over the limit was answered")
	}
	if last.Close(); !answered(waiting, time.Minute) {
		t.Error("the waiting caller never got its turn")
	}
}

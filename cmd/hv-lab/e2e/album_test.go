package e2e

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/webdav"
	"golang.org/x/net/websocket"
)

const (
	photoSide = 32
	// oddTarget is a link as people write them. It is no valid URL.
	oddTarget = "/sale/50%-off"
)

// noise is bytes that do not compress, and are the same on every call.
func noise(seed byte, size int) []byte {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(content)
	return content
}

func photo(number int) []byte {
	var encoded bytes.Buffer
	_ = png.Encode(&encoded, &image.Gray{Pix: noise(byte(number), photoSide*photoSide), Stride: photoSide, Rect: image.Rect(0, 0, photoSide, photoSide)})
	return encoded.Bytes()
}

// album is the site that real clients visit: photos, a film, live streams, git repositories and a WebDAV folder.
type album struct {
	dir      string
	requests atomic.Int64
}

func (w *town) hostAlbum() *album {
	a := &album{dir: filepath.Join(w.lab.Dir, "album")}
	check(w.T, os.CopyFS(a.dir, os.DirFS("testdata/album")))
	git, err := exec.LookPath("git")
	check(w.T, err)
	var photos [256][]byte
	for i := range photos {
		photos[i] = photo(i)
	}
	number := func(r *http.Request) int {
		n, _ := strconv.Atoi(r.PathValue("number"))
		return n
	}
	mux := http.NewServeMux()
	mux.Handle("/", http.FileServer(http.Dir(a.dir)))
	mux.HandleFunc("/photos/{number}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/html")
		fmt.Fprint(w, `<!doctype html><title>Photos</title><script src="/album.js"></script>`)
		for i := range number(r) {
			fmt.Fprintf(w, `<img src="/photo/%d">`, i)
		}
	})
	mux.HandleFunc("/photo/{number}", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("slow") {
			select {
			case <-time.After(2 * time.Second):
			case <-r.Context().Done():
			}
		}
		w.Header().Set("Cache-Control", "no-store")
		_, _ = w.Write(photos[number(r)%len(photos)])
	})
	mux.HandleFunc("/noise/{number}", func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(noise(0, number(r))))
	})
	mux.HandleFunc("/sale/", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.EscapedPath()) })
	mux.HandleFunc("/digest", func(w http.ResponseWriter, r *http.Request) {
		content, _ := io.ReadAll(r.Body)
		fmt.Fprint(w, digest(content))
	})
	mux.HandleFunc("/events", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		// Far slower than any download may be, as such streams are.
		for i, tick := 0, time.Tick(5*time.Second); ; i++ {
			fmt.Fprintf(w, "data: %d\n\n", i)
			w.(http.Flusher).Flush()
			select {
			case <-tick:
			case <-r.Context().Done():
				return
			}
		}
	})
	mux.Handle("/echo", websocket.Handler(func(ws *websocket.Conn) { _, _ = io.Copy(ws, ws) }))
	dav := &webdav.Handler{Prefix: "/dav", FileSystem: webdav.NewMemFS(), LockSystem: webdav.NewMemLS()}
	mux.Handle("/dav/", dav)
	var makingFolder sync.Mutex
	mux.HandleFunc("MKCOL /dav/", func(w http.ResponseWriter, r *http.Request) {
		// The handler answers 423 if two requests make the same folder at once, as rclone's do.
		makingFolder.Lock()
		defer makingFolder.Unlock()
		dav.ServeHTTP(w, r)
	})
	repositories := &cgi.Handler{
		Path: git, Args: []string{"http-backend"}, Root: "/git", Dir: a.dir,
		Env: []string{"GIT_PROJECT_ROOT=" + a.dir, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=visitor"},
	}
	mux.HandleFunc("/git/", func(w http.ResponseWriter, r *http.Request) {
		// CGI needs to know the length, and git sends a large push in chunks.
		content, _ := io.ReadAll(r.Body)
		r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(content)), int64(len(content)), nil
		repositories.ServeHTTP(w, r)
	})
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		a.requests.Add(1)
		mux.ServeHTTP(w, r)
	})}
	go func(listener net.Listener) { _ = server.Serve(lenientListener{listener}) }(listenIn(w.T, w.lab.Host, siteAddr))
	w.Cleanup(func() { server.Close() })
	return a
}

// lenientListener lets net/http accept oddTarget, as many servers do, by giving it a valid one of the same length.
type lenientListener struct{ net.Listener }

type lenientConn struct{ net.Conn }

const oddTargetSeen = "/sale/50%25ff"

func (l lenientListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return lenientConn{conn}, err
}

func (c lenientConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	// net/http may have read the request's first byte on its own.
	if at := bytes.Index(p[:n], []byte("ET "+oddTarget+" ")); at == 0 || at == 1 {
		copy(p[at:], "ET "+oddTargetSeen)
	}
	return n, err
}

// addFilm encodes 40 minutes of noise, which is more than a browser reads ahead, at a rate that the lossy link can carry.
func (a *album) addFilm() error {
	const side, perSecond, seconds = 96, 2, 40 * 60
	encode := exec.Command("vpxenc", strings.Fields(fmt.Sprintf(
		"--codec=vp8 --rt --cpu-used=8 --i420 -w %d -h %[1]d --fps=%d/1 --min-q=16 --max-q=24 --kf-max-dist=%[2]d --quiet -o film.webm -", side, perSecond))...)
	encode.Dir, encode.Stdin = a.dir, bytes.NewReader(noise(0, side*side*3/2*perSecond*seconds))
	if output, err := encode.CombinedOutput(); err != nil {
		return fmt.Errorf("vpxenc: %w: %s", err, output)
	}
	return nil
}

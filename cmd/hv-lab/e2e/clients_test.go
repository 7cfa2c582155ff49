package e2e

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/kernel/nettest"
)

var (
	realClients = flag.Bool("real-clients", false, "run Chromium, curl, wget, git, rclone and a gRPC client against hv-edge")
	readerPause = flag.Duration("pause", 3*time.Minute, "how long real clients pause a film or a download")
)

const (
	// debianPython sees Debian's Python packages, whichever other one is on the path.
	debianPython = "/usr/bin/python3"
	// curlPlain reads no settings, and fails aloud. Nothing here tries twice.
	curlPlain   = "curl --disable --no-progress-meter --globoff"
	wgetPlain   = "wget --no-config --no-verbose --tries=1"
	rclonePlain = "rclone --config= --retries=1 --low-level-retries=1"
)

func (a *album) clients() map[string]func(*terminal) {
	return map[string]func(*terminal){
		"chromium-http1": browsing("http/1.1"), "chromium-http2": browsing("h2"), "chromium-http3": browsing("h3"),
		"chromium-warning": clickingThroughTheWarning, "chromium-hostile": arrivingFromAHostilePage,
		"curl-http1": curling("--http1.1"), "curl-http2": curling("--http2"), "curl-odd": curlingOddly,
		"wget":      func(term *terminal) { term.mirrors(50); term.resumesADownload() },
		"git-http1": func(term *terminal) { a.pushAndClone(term, "HTTP/1.1", term.bulk()/8) },
		"git-http2": func(term *terminal) { a.pushAndClone(term, "HTTP/2", term.bulk()/8) },
		"rclone":    func(term *terminal) { term.syncs(100, term.bulk()/8) },
		"grpc":      callingGRPC,
	}
}

func TestRealClients(t *testing.T) {
	if !*realClients {
		t.Skip("needs -real-clients; make test-long runs it")
	}
	nettest.Require(t, "chromium", "nsenter", "vpxenc", "curl", "wget", "git", "rclone")
	if output, err := exec.Command(debianPython, "-c", "import grpc").CombinedOutput(); err != nil {
		nettest.SkipOn(t, fmt.Errorf("python3-grpcio: %w: %s", err, output))
	}
	for _, c := range []struct {
		name   string
		shared bool
		link   nettest.Impairment
	}{{"apart", false, cleanLink}, {"shared", true, cleanLink}, {"lossy", true, lossyLink}} {
		t.Run(c.name, func(t *testing.T) {
			w := newTown(t)
			a := w.hostAlbum()
			check(t, a.addFilm())
			var running sync.WaitGroup
			var h *home
			clients := a.clients()
			for _, name := range slices.Sorted(maps.Keys(clients)) {
				// It is IPv4 addresses that people share, so IPv6 is tried where they are apart.
				if h == nil || !c.shared {
					h = w.newHome(!c.shared, c.link)
				}
				at := h
				running.Go(func() { t.Run(name, func(t *testing.T) { check(t, at.inTerminal(clients[name])) }) })
			}
			running.Wait()
			w.bannedNobody()
		})
	}
}

// bulk is the size of a large file: more than every buffer on the way holds, yet one that the link can carry.
func (h *home) bulk() int {
	if h.lossy {
		return 1 << 20
	}
	return 64 << 20
}

// pausingReader stops reading for a while at the first bytes, like a pager or a paused player.
type pausingReader struct{ content []byte }

func (r *pausingReader) Write(p []byte) (int, error) {
	if r.content == nil {
		time.Sleep(*readerPause)
	}
	r.content = append(r.content, p...)
	return len(p), nil
}

func curling(version string) func(*terminal) {
	return func(term *terminal) {
		term.fetchesPhotos(version+" --parallel", 100)
		term.uploads(version, term.bulk()/8)
		term.uploads(version+" --header Transfer-Encoding:chunked", term.bulk()/8)
		term.uploads(version+" --header Expect:100-continue", 1000)

		var paused pausingReader
		term.pipe(&paused, 0, fmt.Sprintf("%s --fail %s %s%d", curlPlain, version, term.url("/noise/"), term.bulk()))
		term.expect("the paused download", digest(paused.content), digest(noise(0, term.bulk())))
	}
}

func (term *terminal) fetchesPhotos(flags string, count int) {
	var urls strings.Builder
	for i := range count {
		fmt.Fprint(&urls, " ", term.url("/photo/"), i)
	}
	term.run("%s --fail --fail-early --remote-name-all %s --output page %s%d %s", curlPlain, flags, term.url("/photos/"), count, &urls)
	for i := range count {
		term.holds(fmt.Sprint(i), photo(i))
	}
}

func (term *terminal) uploads(flags string, size int) {
	content := noise(1, size)
	term.write("upload", content)
	term.expect("the upload with "+flags, term.run("%s --fail %s --data-binary @upload %s", curlPlain, flags, term.url("/digest")), digest(content))
}

// oddHabits are what honest scripts, monitors and old devices do.
var oddHabits = []func(*terminal){
	func(term *terminal) {
		for _, version := range []string{"--http1.1", "--http2"} {
			term.expect(oddTarget, term.run("%s %s %s", curlPlain, version, term.url(oddTarget)), oddTargetSeen)
		}
	},
	func(term *terminal) {
		answer := term.run("%s --include http://%v/", curlPlain, term.Target)
		term.expect("plain HTTP is told to use HTTPS: "+answer, strings.Contains(strings.ToLower(answer), "https"), true)
	},
	func(term *terminal) {
		term.expect("a dead link", term.run("%s --output page --write-out %%{http_code} %s", curlPlain, term.url("/gone")), "404")
	},
	func(term *terminal) { term.fetchesPhotos("--http1.0 --no-alpn --tls-max 1.2", 2) },
	func(term *terminal) { term.run("%s --fail --head --header User-Agent: %s", curlPlain, term.url("/")) },
	func(term *terminal) {
		const untrustedCertificate = 60
		term.pipe(nil, untrustedCertificate, fmt.Sprintf("%s --connect-to other.example:443:%v https://other.example/", curlPlain, term.Target))
	},
	func(term *terminal) {
		const tooLarge = 63
		term.pipe(nil, tooLarge, fmt.Sprintf("%s --max-filesize 1000 %s", curlPlain, term.url("/noise/1000000")))
	},
}

func curlingOddly(term *terminal) {
	for _, habit := range oddHabits {
		for range 5 {
			habit(term)
		}
	}
}

func (term *terminal) mirrors(photos int) {
	term.run("%s --ca-certificate=%s --page-requisites --no-host-directories %s%d", wgetPlain, term.town.certificate, term.url("/photos/"), photos)
	for i := range photos {
		term.holds(fmt.Sprint("photo/", i), photo(i))
	}
}

func (term *terminal) resumesADownload() {
	whole := noise(0, term.bulk()/8)
	// A start that differs from the site's shows that only the rest was fetched.
	start := bytes.Repeat([]byte{'x'}, len(whole)/2)
	term.write("download", start)
	term.run("%s --ca-certificate=%s --continue --output-document=download %s%d", wgetPlain, term.town.certificate, term.url("/noise/"), len(whole))
	term.holds("download", slices.Concat(start, whole[len(start):]))
}

func (a *album) pushAndClone(term *terminal, version string, size int) {
	name := filepath.Base(term.dir) + ".git"
	defer os.RemoveAll(filepath.Join(a.dir, name))
	// A push larger than the buffer is streamed. Over HTTP/2, git 2.39 can then deadlock on its own pipe: https://github.com/git/git/pull/1608
	buffer := map[string]string{"HTTP/1.1": "64k", "HTTP/2": "16m"}[version]
	git, url, content := "git -c http.postBuffer="+buffer+" -c http.version="+version, term.url("/git/"+name), noise(2, size)
	term.run("git init --bare --initial-branch=main %s", filepath.Join(a.dir, name))
	term.run("%s clone %s first", git, url)
	term.write("first/large", content)
	term.run("git -C first add large")
	term.run("git -C first commit --message=Add")
	term.run("%s -C first push origin HEAD:main", git)
	term.run("%s clone %s second", git, url)
	term.holds("second/large", content)
}

// syncs copies a folder to the site, renames it there, copies it back and removes it.
func (term *terminal) syncs(files, largest int) {
	folder := map[string][]byte{"large": noise(3, largest), "empty": {}, "50% off & more/naïve #1?.txt": []byte("odd name")}
	for i := range files {
		folder[fmt.Sprintf("%d/%d.png", i%4, i)] = photo(i)
	}
	for name, content := range folder {
		term.write("sent/"+name, content)
	}
	rclone, remote := rclonePlain+" --webdav-url="+term.url("/dav"), ":webdav:"+filepath.Base(term.dir)
	term.run("%s --transfers=16 sync sent %s/first", rclone, remote)
	term.run("%s move %s/first %[2]s/second", rclone, remote)
	term.run("%s --transfers=16 sync %s/second returned", rclone, remote)
	term.run("%s purge %s", rclone, remote)
	for name, content := range folder {
		term.holds("returned/"+name, content)
	}
}

// callingGRPC expects a clear refusal, since the album speaks only HTTP/1.1.
func callingGRPC(term *terminal) {
	script, err := filepath.Abs("testdata/grpc_call.py")
	term.must(err)
	endings := strings.Split(strings.TrimSpace(term.run("%s %s %v %s", debianPython, script, term.Target, term.town.certificate)), "\n")
	for _, ending := range endings {
		// The client makes up the same code for a 404, but not the reason.
		term.expect("a refusal that names gRPC: "+ending, strings.HasPrefix(ending, "UNIMPLEMENTED ") && strings.Contains(strings.ToLower(ending), "grpc"), true)
	}
	term.expect("calls", len(endings), 10)
}

func (w *town) reconfigure(settings string) {
	w.Helper()
	check(w.T, w.Configure(fmt.Sprintf("%s%s[tls]\ncert_file = %q\nkey_file = %[3]q\n", public, settings, w.certificate)))
	w.do("restart")
}

func TestRealClientsAtSites(t *testing.T) {
	if !*realClients {
		t.Skip("needs -real-clients; make test-long runs it")
	}
	w := newTown(t, "chromium", "nsenter", "git")
	w.hostAlbum()
	scripts, err := filepath.Abs("testdata")
	check(t, err)
	launch(t, w.lab.Host, debianPython, scripts+"/grpc_server.py", "127.0.0.1:50051")
	w.awaitPort(w.lab.Host, "127.0.0.1:50051")
	for _, scheme := range []string{"http", "h2c"} {
		w.reconfigure(fmt.Sprintf("upstream = '%s://127.0.0.1:50051'\n", scheme))
		check(t, w.newHome(false, cleanLink).inTerminal(func(term *terminal) {
			got := term.run("%s %s/grpc_echo.py %v %s %s", debianPython, scripts, term.Target, w.certificate, albumName)
			term.expect("gRPC's answers", got, fmt.Sprintf("3000000 %v\nNOT_FOUND no such thing asked\none\ntwo\n[] OK\n", term.Addr))
		}))
	}

	w.reconfigure(fmt.Sprintf("%s[[site]]\nnames = %q\nupstream = 'http://%s'\n[[rule]]\npaths = '/trap'\nfor = '30d'\n", plainToo, albumName, siteAddr))
	h := w.newHome(false, cleanLink)
	check(t, h.inTerminal(func(term *terminal) {
		b, quit := term.trustingChromium("h2")
		defer quit()
		b.open("http://" + albumName + "/photos/5")
		term.expect("where port 80 leads", evaluate[string](b, "location.href"), webRoot+"/photos/5")
		b.await(`new Promise(done => Object.assign(new Image, {onerror: done, src: "/trap"}))`)
	}))
	if bans := (familyRig{rig: w.rig}).why(h.Visitor).Bans; len(bans) != 1 || !bans[0].Soft {
		t.Errorf("a picture in a page earned its visitor %+v", bans)
	}
}

package preview

import (
	"context"
	"crypto/x509"
	"errors"
	"html"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/server"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const publicIP = "1.2.3.4" // never dialled: every dialer here is a fake

func ask(f *Fetcher, address string) (Page, error) {
	payload, err := f.Handle(context.Background(), &server.Request{Bits: 4, Payload: wire.Prefixed(map[string]string{"url": address})})
	if err != nil {
		return Page{}, err
	}
	return wire.ParseJSON[Page](payload)
}

// fake returns a fetcher for which every name has those addresses.
func fake(config Config, ips ...string) *Fetcher {
	config.Logger = slog.New(slog.DiscardHandler)
	config.Resolve = func(context.Context, string, string) (resolved []netip.Addr, _ error) {
		for _, ip := range ips {
			resolved = append(resolved, netip.MustParseAddr(ip))
		}
		return resolved, nil
	}
	return New(config)
}

func neverDial(t testing.TB) rpc.DialFunc {
	return func(_ context.Context, _, address string) (net.Conn, error) {
		t.Errorf("asked to dial %s", address)
		return nil, errors.New("fake dialer")
	}
}

func wantFailure(t *testing.T, err error, message string) {
	t.Helper()
	if failure, ok := errors.AsType[*rpc.Failure](err); !ok || failure.Message != message {
		t.Errorf("got %v, want %q", err, message)
	}
}

func TestOnlyPublicAddressesAreDialled(t *testing.T) {
	for ip := range strings.FieldsSeq(`127.0.0.1 10.0.0.1 169.254.0.1 100.64.0.1 0.1.2.3 192.0.0.8 198.18.0.1 240.0.0.1
		224.0.0.1 ::1 fe80::1 fd00::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1::`) {
		_, err := ask(fake(Config{Dial: neverDial(t)}, publicIP, ip), "https://example.com/")
		wantFailure(t, err, "no preview for that URL")
	}
}

func TestOnlyPlainHTTPSURLsAreFetched(t *testing.T) {
	for _, address := range []string{
		"", "http://example.com/", "file:///x", "https:///x", "https://name:x@example.com/", "https://example.com:22/",
		"https://" + publicIP, "https://[2a00::1]/", "https://example.com/" + strings.Repeat("a", maxURL),
	} {
		_, err := ask(fake(Config{Dial: neverDial(t)}, publicIP), address)
		wantFailure(t, err, "no preview for that URL")
	}
}

func TestUnpaidOrDisabledFetchesNothing(t *testing.T) {
	_, err := ask(fake(Config{Dial: neverDial(t), Bits: 5}, publicIP), "https://example.com/")
	if _, ok := errors.AsType[server.Abuse](err); !ok {
		t.Errorf("too little work got %v", err)
	}
	_, err = ask(fake(Config{Dial: neverDial(t), Disabled: true}, publicIP), "https://example.com/")
	wantFailure(t, err, "previews are turned off here")
}

func TestFetch(t *testing.T) {
	site := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/moved":
			http.Redirect(w, r, r.URL.Query().Get("to"), http.StatusFound)
		case "/page":
			_, _ = io.WriteString(w, "<title>Hello</title>"+strings.Repeat(" ", maxPage)+`<meta name="description" content="too far in">`)
		default:
			http.NotFound(w, r)
		}
	}))
	site.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	site.StartTLS()
	defer site.Close()
	config := Config{Roots: x509.NewCertPool(), Dial: func(_ context.Context, _, address string) (net.Conn, error) {
		if address != publicIP+":443" {
			t.Errorf("asked to dial %s", address)
		}
		return net.Dial("tcp", site.Listener.Addr().String())
	}}
	_, err := ask(fake(config, publicIP), "https://example.com/page")
	wantFailure(t, err, "no preview for that URL") // the certificate is not yet trusted

	config.Roots.AddCert(site.Certificate())
	f := fake(config, publicIP)
	if page, err := ask(f, "https://example.com/moved?to=/page"); err != nil || page != (Page{URL: "https://example.com/page", Title: "Hello"}) {
		t.Errorf("got %+v, %v", page, err)
	}
	for _, path := range []string{"/missing", "/moved?to=http://example.com/page", "/moved?to=https://example.com:8443/page"} {
		_, err := ask(f, "https://example.com"+path)
		wantFailure(t, err, "no preview for that URL")
	}
}

func TestSlowHostsFillOnlyThePoolAndTimeOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := fake(Config{Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}}, publicIP)
		began := time.Now()
		var group sync.WaitGroup
		for range poolSize {
			group.Go(func() {
				_, err := ask(f, "https://example.com/")
				wantFailure(t, err, "no preview for that URL")
			})
		}
		synctest.Wait()
		_, err := ask(f, "https://example.com/")
		wantFailure(t, err, "too many previews at once")
		if group.Wait(); time.Since(began) != fetchTimeout {
			t.Errorf("took %v", time.Since(began))
		}
	})
}

var origin = &url.URL{Scheme: "https", Host: "example.com", Path: "/a/"}

func TestParse(t *testing.T) {
	const here = "https://example.com/a/"
	for page, want := range map[string]Page{
		"":                                  {URL: here},
		"<title>\n A &amp;\x1b\n B</title>": {URL: here, Title: "A & B"},
		`<title>c</title><meta property="og:title" content=""><meta name="twitter:title" content="b">`:            {URL: here, Title: "b"},
		`<meta name="description" content="b"><meta property="og:description" content="a"/>`:                      {URL: here, Description: "a"},
		`<link rel="canonical" href="/b"><meta property="og:image" content="i.png">`:                              {URL: "https://example.com/b", Image: here + "i.png"},
		`<meta property="og:url" content="javascript:x()"><meta name="twitter:image" content="data:image/png,x">`: {URL: here},
		"<title>" + strings.Repeat("€", 500):                                                                      {URL: here, Title: strings.Repeat("€", maxTitle/3)},
	} {
		if got := parse(strings.NewReader(page), origin); got != want {
			t.Errorf("%.80q: got %+v, want %+v", page, got, want)
		}
	}
}

func TestTitleRoundTrip(t *testing.T) {
	random, alphabet := nodetest.NewRandom(), []rune(`ab<>&"';#é€`)
	for range 200 {
		title := make([]rune, 1+random.IntN(40))
		for i := range title {
			title[i] = alphabet[random.IntN(len(alphabet))]
		}
		page := `<meta property="og:title" content="` + html.EscapeString(string(title)) + `">`
		if got := parse(strings.NewReader(page), origin).Title; got != string(title) {
			t.Fatalf("%s: got %q", page, got)
		}
	}
}

// The input is read as a page, as a URL and as a whole request.
func FuzzPreview(f *testing.F) {
	f.Add(`<title>a</title><meta property="og:image" content="/b">`)
	f.Add("https://example.com/")
	f.Fuzz(func(t *testing.T, input string) {
		page := parse(strings.NewReader(input), origin)
		if len(page.Title) > maxTitle || len(page.Description) > maxDescription || len(page.Image) > maxURL || !utf8.ValidString(page.Title+page.Description) {
			t.Errorf("got %+v", page)
		}
		unresolved := fake(Config{Dial: neverDial(t)})
		_, asURL := ask(unresolved, input)
		if _, asRequest := unresolved.Handle(t.Context(), &server.Request{Payload: []byte(input)}); asURL == nil || asRequest == nil {
			t.Error("previewed a name with no address")
		}
	})
}

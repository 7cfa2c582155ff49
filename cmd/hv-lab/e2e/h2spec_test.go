package e2e

import (
	"encoding/xml"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var h2spec = flag.String("h2spec", "", "the path of h2spec, which scripts/h2spec.sh builds")

func TestH2spec(t *testing.T) {
	if *h2spec == "" {
		t.Skip("needs -h2spec; make test-long runs it")
	}
	w := newTown(t)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// An early answer would race with the errors that h2spec expects, and its flow control cases need a body.
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = io.WriteString(w, "a short page")
	})}
	listener := listenIn(t, w.lab.Host, siteAddr)
	go func() { _ = server.Serve(listener) }()
	defer server.Close()
	h := w.newHome(false, cleanLink)
	// It breaks the protocol a hundred times in a row, and the subject here is not whether that earns a ban.
	w.do("allow add " + h.Addr.String())

	path := filepath.Join(t.TempDir(), "report.xml")
	output, failure := h.namespace.Output(*h2spec, "--tls", "--insecure", "--strict", "--timeout=5",
		"--host", h.Target.Addr().String(), "--port", fmt.Sprint(h.Target.Port()), "--junit-report", path)
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err, failure)
	}
	var report struct {
		Cases []struct {
			Failure *struct{} `xml:"failure"`
			Error   *struct{} `xml:"error"`
			Skipped *struct{} `xml:"skipped"`
		} `xml:"testsuite>testcase"`
	}
	check(t, xml.Unmarshal(text, &report))
	passed := 0
	for _, c := range report.Cases {
		if c.Failure == nil && c.Error == nil && c.Skipped == nil {
			passed++
		}
	}
	if t.Logf("%d of %d cases pass", passed, len(report.Cases)); passed == 0 || passed < len(report.Cases) {
		t.Error(output[max(0, strings.Index(output, "Failures:")):])
	}
}

package e2e

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maxmind/mmdbwriter"
	"github.com/maxmind/mmdbwriter/mmdbtype"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/edge/control"
)

var firstScreen = flag.Bool("first-screen", false, "time the first screen of 100,000 bans")

// placeIn writes a geo file that puts 198.51.100.0/24 in a country.
func (r *rig) placeIn(country string) {
	tree, err := mmdbwriter.New(mmdbwriter.Options{DatabaseType: "test", IncludeReservedNetworks: true})
	check(r.T, err)
	_, network, _ := net.ParseCIDR("198.51.100.0/24")
	check(r.T, tree.Insert(network, mmdbtype.Map{"country_code": mmdbtype.String(country), "asn": mmdbtype.String("AS64500"), "as_name": mmdbtype.String("Example")}))
	var file bytes.Buffer
	_, err = tree.WriteTo(&file)
	check(r.T, err)
	check(r.T, os.WriteFile(filepath.Join(r.Dir, "geo.mmdb"), file.Bytes(), 0o644))
}

// reading starts a command whose output is read as it comes.
func (r *rig) reading(args ...string) (*exec.Cmd, *bufio.Scanner) {
	path, err := binary()
	check(r.T, err)
	cmd := exec.CommandContext(r.Context(), path, append(args, "--state-dir", r.StateDir())...)
	out, err := cmd.StdoutPipe()
	check(r.T, err)
	check(r.T, cmd.Start())
	return cmd, bufio.NewScanner(out)
}

func TestTheMorningAfter(t *testing.T) {
	r := install(t, newLab(t), public+"[lists]\nblock = [\"203.0.113.0/24\"]\n[geo]\nfiles = [\"geo.mmdb\"]\n[notify]\nwebhook = \"http://127.0.0.1:8099/\"\nevery = \"1s\"\nattack_bans = 1\n[limits]\nscore_drain = 0")
	var socket net.Listener
	check(t, r.lab.Host.Do(func() (err error) { socket, err = net.Listen("tcp", "127.0.0.1:8099"); return err }))
	defer socket.Close()
	told := make(chan string, 100)
	go http.Serve(socket, http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) { //nolint:errcheck // It ends with the socket.
		var batch struct{ Text string }
		_ = json.NewDecoder(request.Body).Decode(&batch)
		told <- batch.Text
	}))
	hears := func(words string) {
		r.eventually("the webhook hears "+words, func() bool { return len(told) > 0 && strings.Contains(<-told, words) })
	}
	r.placeIn("NL")
	check(t, r.Start())
	follower, followed := r.reading("history", "--follow", "--json")

	bad, listed := r.visitor("198.51.100.66"), r.visitor("203.0.113.5")
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() { defer close(done); bad.SendGarbage(ctx) }()
	for followed.Scan() && !strings.Contains(followed.Text(), `"event":"banned","prefix":"198.51.100.66/32"`) {
		t.Log(followed.Text())
	}
	stop()
	<-done
	r.dropped(bad)
	r.dropped(listed)
	before := query[control.Why](r, "why 198.51.100.66")
	e, ban := before.Evidence[0], before.Bans[0]
	if e.Count != 3 || e.Method != http.MethodPost || e.Path != "/" || e.Port != lab.Port || e.Fingerprint == "" || e.KernelRTT == 0 || ban.Dropped == 0 || ban.Country != "NL" || ban.ASN != 64500 {
		t.Errorf("%+v\n%+v", e, ban)
	}
	if list := query[[]control.List](r, "lists show")[0]; list.Dropped == 0 || time.Since(list.LastDropped) > time.Minute || query[[]control.Ban](r, "bans --origin list")[0].Dropped != list.Dropped {
		t.Errorf("%+v", list)
	}
	hears("attack")

	check(t, os.WriteFile(filepath.Join(r.Dir, "geo.mmdb"), []byte("junk"), 0o644))
	hears("degraded: geo file")
	if len(query[[]control.Ban](r, "bans --country nl --asn AS64500")) != 1 || len(query[[]control.Ban](r, "bans --country be")) != 0 {
		t.Error("the last good geo file is not in use")
	}
	r.placeIn("BE")
	hears("recovered")

	// A follower must not hold up the stop, and must not take it for the history's end.
	check(t, r.Stop())
	if follower.Wait() == nil {
		t.Error("the follower reported no failure")
	}
	check(t, r.Start())
	if after := query[control.Why](r, "why 198.51.100.66"); !slices.Equal(after.Evidence, before.Evidence) || after.Bans[0].Dropped < ban.Dropped || after.Country != "BE" {
		t.Errorf("after a restart: %+v", after)
	}
	t.Log(r.do("bans"), r.do("why 198.51.100.66"), r.do("top"))
	r.do("unban 198.51.100.66")
	var events []string
	for _, record := range query[[]control.Record](r, "history 198.51.100.66") {
		if events = append(events, record.Event); record.Event == "banned" && !slices.Equal(record.Evidence, before.Evidence) {
			t.Errorf("%+v", record)
		}
	}
	for _, want := range []string{"scored", "banned", "dropped", "unbanned"} {
		if !slices.Contains(events, want) {
			t.Errorf("no %s among %v", want, events)
		}
	}
	if past := query[[]control.Record](r, "history 203.0.113.5"); len(past) == 0 || !strings.HasPrefix(past[0].Reason, "list ") {
		t.Errorf("the listed address has %+v", past)
	}
	if report := query[control.Report](r, "report"); report.DoubtCount != 1 || report.Traffic[0].Total == 0 || report.Traffic[3].Total == 0 || report.Networks[0].Name != "AS64500 Example" {
		t.Errorf("%+v", report)
	}
	t.Log(r.do("history"), r.do("report"))

	// Evidence is the one text that shows in every file as it is.
	holders := func() (files []string) {
		check(t, filepath.WalkDir(r.StateDir(), func(path string, _ fs.DirEntry, err error) error {
			if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(e.Fingerprint)) {
				files = append(files, path)
			}
			return err
		}))
		return files
	}
	held := holders()
	if r.do("history 198.51.100.66 --erase"); len(held) == 0 || len(holders()) > 0 {
		t.Errorf("the evidence was in %v, and after erasing is in %v", held, holders())
	}
}

func TestGuideToTheMorningAfter(t *testing.T) {
	r := started(t, "")
	r.getBanned(r.visitor("198.51.100.7"))
	r.follow("morning-after.md", map[string]func(string){
		`report --since "`: r.prints(`connection flood +1  198.51.100.0/24 +1  https +1`),
		"why":              r.prints(`(?s)Evidence:.*connection flood`),
		"--by reason":      r.prints(`100% .* connection flood`),
		"--html":           r.prints(`^Wrote yesterday.html`),
	})
}

func TestFirstScreenOfALongTable(t *testing.T) {
	if !*firstScreen {
		t.Skip("a benchmark: run it with -first-screen")
	}
	r := started(t, `backend = "xdp"`)
	for batch := range uint32(10) {
		args := []string{"ban", "--reason", fmt.Sprint("batch ", batch)}
		for i := range uint32(10_000) {
			n := (batch*10_000 + i) * 40503
			args = append(args, netip.AddrFrom4([4]byte{32, byte(n >> 16), byte(n >> 8), byte(n)}).String())
		}
		_, err := r.Appliance.Run(args...)
		check(t, err)
	}
	var first, whole []time.Duration
	for range 11 {
		began := time.Now()
		cmd, out := r.reading("bans")
		lines := 0
		for ; out.Scan(); lines++ {
			if lines == 50 {
				first = append(first, time.Since(began))
			}
		}
		if check(t, cmd.Wait()); lines != 100_003 {
			t.Fatalf("%d lines", lines)
		}
		whole = append(whole, time.Since(began))
	}
	slices.Sort(first)
	slices.Sort(whole)
	t.Logf("median of 11: the first 50 rows in %v (%v to %v), all in %v", first[5], first[0], first[10], whole[5])
}

package history

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
)

var (
	prefix  = netip.MustParsePrefix
	always  = Retention{For: 100 * 365 * day, Bytes: 256 << 20}
	monday  = time.Date(2026, 3, 2, 0, 0, 0, 0, time.UTC)
	nowhere = func(netip.Addr) control.Place { return control.Place{} }

	// sample is also what testdata/v1 holds.
	sample = []control.Record{
		{Time: monday, Event: "started"},
		{
			Time: monday.Add(time.Second), Event: "banned", Prefix: prefix("192.0.2.1/32"), Origin: "auto", Reason: "bad request: é", Service: "https",
			Expires: monday.Add(time.Hour), Rung: 2, Soft: true, Known: true,
			Evidence: []control.Evidence{{
				Time: monday.Add(-time.Minute), Count: 3, Service: "https", Port: 443, Rule: "r", Detail: "d", Method: "m", Path: "p",
				Sent: "s", Line: "l", UserAgent: "u", Fingerprint: "f", KernelRTT: 0.125, AppRTT: 40,
			}},
		},
		{Time: monday.Add(2 * time.Second), Event: "refused", Prefix: prefix("2001:db8::/64"), Reason: "rate", Count: 1 << 40},
		{Time: monday.Add(3 * time.Second), Event: "unbanned", Prefix: prefix("2001:db8::1/128"), Origin: "manual", By: "root"},
	}
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(dir string, keep Retention) *Store {
	s := new(Store)
	s.Open(dir)
	s.SetRetention(keep)
	return s
}

func all(t testing.TB, s *Store, q Query) (found []control.Record) {
	t.Helper()
	check(t, s.Read(t.Context(), q, func(r control.Record) error { found = append(found, r); return nil }))
	return found
}

func expect(t *testing.T, got, want []control.Record) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %d records, want %d:\n%.2000s\n%.2000s", len(got), len(want), fmt.Sprint(got), fmt.Sprint(want))
	}
}

// content returns all the bytes in the store's folder.
func content(t testing.TB, s *Store) (data []byte) {
	paths, _ := filepath.Glob(filepath.Join(s.dir, "*"))
	for _, path := range paths {
		more, err := os.ReadFile(path)
		check(t, err)
		data = append(data, more...)
	}
	return data
}

// sampled writes each record of the sample in a block of its own.
func sampled(t testing.TB) *Store {
	s := open(t.TempDir(), always)
	for _, r := range sample {
		s.Add(r)
		check(t, s.Flush())
	}
	return s
}

func TestEveryReleasedFormatIsRead(t *testing.T) {
	expect(t, all(t, sampled(t), Query{}), sample)
	for version := range format.Version {
		expect(t, all(t, open(fmt.Sprint("testdata/v", version+1), always), Query{}), sample)
	}
}

func TestANewerFormatIsNamedAndLeftAlone(t *testing.T) {
	s := sampled(t)
	newer := bytes.Replace(content(t, s), []byte("history 1"), []byte("history 2"), 1)
	check(t, os.WriteFile(s.current.path, newer, 0o600))
	s = open(s.dir, always)
	_, eraseErr := s.Erase(prefix("192.0.2.1/32"))
	for _, err := range []error{eraseErr, s.Tick(monday), s.Read(t.Context(), Query{}, nil)} {
		if err == nil || !strings.Contains(err.Error(), "newer hv-edge") || !bytes.Equal(content(t, s), newer) {
			t.Error(err)
		}
	}
}

func TestQueriesAgreeWithAPlainSearch(t *testing.T) {
	random, s := rand.New(rand.NewPCG(1, 2)), open(t.TempDir(), always)
	somewhere := func() netip.Prefix {
		addr := netip.AddrFrom4([4]byte{10, 0, byte(random.IntN(3)), byte(random.IntN(4))})
		if random.IntN(2) == 0 {
			addr = netip.AddrFrom16([16]byte{0: 10, 7: byte(random.IntN(4)), 15: byte(random.IntN(3))})
		}
		p, _ := addr.Prefix(max(0, addr.BitLen()+random.IntN(2)*(1-random.IntN(addr.BitLen()+2))))
		return p
	}
	var added []control.Record
	for i := range 12_000 {
		r := sample[i%len(sample)]
		r.Time, r.Prefix = monday.Add(time.Duration(20*i-random.IntN(60))*time.Second), somewhere()
		if s.Add(r); random.IntN(500) == 0 {
			check(t, s.Tick(r.Time))
		}
		added = append(added, r)
	}
	slices.SortStableFunc(added, func(a, b control.Record) int { return a.Time.Compare(b.Time) })
	expect(t, all(t, s, Query{}), added)
	for range 40 {
		q := Query{Prefix: somewhere(), Since: added[random.IntN(6000)].Time, Until: added[6000+random.IntN(6000)].Time}
		var want []control.Record
		for _, r := range added {
			if (!q.Prefix.IsValid() || r.Prefix.Overlaps(q.Prefix)) && r.Time.Unix() >= q.Since.Unix() && r.Time.Unix() < q.Until.Unix() {
				want = append(want, r)
			}
		}
		expect(t, all(t, s, q), want)
	}
}

func TestDamageCostsOnlyItsBlock(t *testing.T) {
	s := sampled(t)
	whole, last := content(t, s), len(encode(sample[3:]))
	for at := range whole {
		flipped := slices.Clone(whole)
		flipped[at] ^= 0x80
		check(t, os.WriteFile(s.current.path, flipped, 0o600))
		got := all(t, s, Query{})
		if len(got) < len(sample)-1 || slices.ContainsFunc(got, func(r control.Record) bool {
			return !slices.ContainsFunc(sample, func(known control.Record) bool { return reflect.DeepEqual(r, known) })
		}) {
			t.Fatalf("with byte %d wrong: %v", at, got)
		}
	}
	for torn := 1; torn <= last; torn += 7 {
		s = open(t.TempDir(), always)
		check(t, os.WriteFile(filepath.Join(s.dir, "2026-03-02.000001"), whole[:len(whole)-torn], 0o600))
		s.Add(sample[3])
		check(t, s.Tick(monday))
		expect(t, all(t, open(s.dir, always), Query{}), sample)
	}
}

func FuzzBlock(f *testing.F) {
	f.Add(encode(sample)[frameBytes:])
	f.Fuzz(func(t *testing.T, body []byte) {
		data := binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32([]byte(mark), uint32(len(body))), crc32.Checksum(body, castagnoli))
		records := 0
		for b := range blocks(append(data, body...)) {
			for _, p := range []netip.Prefix{{}, sample[1].Prefix, sample[2].Prefix} {
				b.each(p, func(*control.Record) bool { records++; return true })
			}
		}
		if records > 2*len(body) {
			t.Errorf("%d records in %d bytes", records, len(body))
		}
	})
}

func TestWhatCannotBeWrittenWaitsAndStaysBounded(t *testing.T) {
	obstacle := filepath.Join(t.TempDir(), "history")
	check(t, os.WriteFile(obstacle, nil, 0o600))
	s := open(obstacle, always)
	for range mostQueued {
		s.Add(sample[2])
	}
	s.Add(sample[1])
	if s.Tick(monday) == nil || len(s.queue) != mostQueued/4+1 {
		t.Fatalf("%d records wait", len(s.queue))
	}
	check(t, os.Remove(obstacle))
	check(t, errors.Join(s.Flush(), s.Flush()))
	got := all(t, open(obstacle, always), Query{Events: []string{"banned", "lost"}})
	if len(got) != 2 || got[0].Event != "banned" || got[1].Count != mostQueued-mostQueued/4 {
		t.Errorf("%+v", got)
	}
}

func TestAnAttackGrowsWithItsSourcesAndNotItsPackets(t *testing.T) {
	size := func(sources, each int) int {
		s := open(t.TempDir(), always)
		for i := range sources * each {
			source := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(i % sources >> 16), byte(i % sources >> 8), byte(i % sources)}), 32)
			s.Count(monday.Add(time.Minute*time.Duration(i)/time.Duration(sources*each)), source, "refused", fmt.Sprint("reason ", i/sources), 1)
		}
		check(t, s.Close())
		var total uint64
		for _, r := range all(t, s, Query{}) {
			total += r.Count
		}
		if total != uint64(sources*each) {
			t.Errorf("%d of %d refusals were counted", total, sources*each)
		}
		return len(content(t, s))
	}
	few, many, crowd := size(100, 10), size(100, 1000), size(10*mostSums, 1)
	if t.Logf("100 sources take %d bytes for 10 refusals each, and %d for 1,000; %d sources take %d", few, many, 10*mostSums, crowd); many > few*11/10 || crowd > 16*mostSums {
		t.Fail()
	}
}

func TestRetention(t *testing.T) {
	now := time.Now()
	fill := func(keep Retention) *Store {
		s := open(t.TempDir(), keep)
		for hour := range 200 {
			for i := range 50 {
				s.Add(control.Record{Time: now.Add(time.Duration(hour-199) * time.Hour), Event: "mode", Reason: fmt.Sprintf("hour %d, %0100d", hour, i)})
			}
			check(t, s.Flush())
		}
		check(t, s.Tick(now))
		return s
	}
	s := fill(Retention{For: 49*time.Hour + time.Minute, Bytes: always.Bytes})
	if data := content(t, s); bytes.Contains(data, []byte("hour 149,")) || len(all(t, s, Query{})) != 50*50 {
		t.Errorf("by age: %d records", len(all(t, s, Query{})))
	}
	s = fill(Retention{For: always.For, Bytes: 512 << 10})
	if data := content(t, s); len(data) > 512<<10 || len(data) < 384<<10 || !bytes.Contains(data, []byte("hour 199,")) {
		t.Errorf("by size: %d bytes", len(data))
	}
	s.SetRetention(Retention{})
	s.Add(sample[1])
	if check(t, s.Tick(now)); content(t, s) != nil || !errors.Is(s.Read(t.Context(), Query{}, nil), ErrOff) {
		t.Error("something is kept while the history is off")
	}
}

func TestErasingLeavesNoTraceAndTheRestWhole(t *testing.T) {
	s, gone := sampled(t), sample[1].Prefix
	wider := control.Record{Time: monday.Add(day), Event: "banned", Prefix: prefix("192.0.2.0/24")}
	s.Add(sample[1])
	s.Add(wider)
	s.Count(monday, gone, "refused", "rate", 1)
	erased, err := s.Erase(gone)
	check(t, errors.Join(err, s.Close()))
	expect(t, all(t, s, Query{}), []control.Record{sample[0], sample[2], sample[3], wider})
	if data := content(t, s); erased != 3 || bytes.Contains(data, gone.Addr().AsSlice()) || bytes.Contains(data, []byte("bad request")) {
		t.Errorf("%d erased, leaving %q", erased, data)
	}
}

func TestAFollowerGetsEachRecordOnceOrIsToldOfTheGap(t *testing.T) {
	const burst = 3 * blockRecords
	s, seen, step := sampled(t), map[string]uint64{}, 0
	s.Count(monday, sample[2].Prefix, "closed", "idle", 1)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	err := s.Follow(ctx, Query{}, func(r control.Record) error { seen[r.Event] += max(1, r.Count%(1<<40)); return nil }, func() error {
		switch step++; step {
		case 1:
			return s.Close()
		case 2:
			for range burst {
				s.Add(control.Record{Time: monday, Event: "mode"})
			}
		default:
			stop()
		}
		return nil
	})
	if !errors.Is(err, context.Canceled) || seen["banned"] != 1 || seen["closed"] != 1 || seen["lost"] == 0 || seen["mode"]+seen["lost"] != burst {
		t.Error(err, seen)
	}
}

func TestReport(t *testing.T) {
	s := sampled(t)
	ban := func(hour int, source string) {
		s.Add(control.Record{Time: monday.Add(time.Duration(hour) * time.Hour), Event: "banned", Origin: "auto", Prefix: prefix(source), Reason: "flood: " + source, Service: "ssh"})
	}
	ban(1, "198.51.100.1/32")
	ban(2, "198.51.100.1/32")
	ban(3, "198.51.100.2/32")
	s.Add(control.Record{Time: monday.Add(4 * time.Hour), Event: "unbanned", Origin: "auto", Prefix: prefix("198.51.100.2/32"), By: "ann"})
	ban(24, "198.51.100.2/32")
	s.Count(monday.Add(day-time.Second), netip.Prefix{}, "traffic", "dropped", 7)
	r, err := s.Report(t.Context(), monday, monday.Add(day), func(addr netip.Addr) (place control.Place) {
		if addr == sample[1].Prefix.Addr() {
			place = control.Place{Country: "NL", ASN: 64500, Network: "Example"}
		}
		return place
	})
	check(t, err)
	text := fmt.Appendln(nil, r.Step, r.Traffic[3].Values[47], r.Traffic[4].Values[:7], r.Reasons, r.Services, r.Countries, r.Networks, r.Refusals, r.IncidentCount)
	for _, o := range slices.Concat(r.Repeaters, r.Doubts) {
		text = fmt.Appendln(text, o.Prefix, o.Bans, o.Last.Hour(), o.Doubt)
	}
	got := string(text)
	if want := `30m0s 7 [1 0 1 0 1 0 1] [{flood 3} {bad request 1}] [{ssh 3} {https 1}] [{NL 1}] [{198.51.100.0/24 3} {AS64500 Example 1}] [{rate 1099511627776}] 1
198.51.100.1/32 2 2 
198.51.100.2/32 1 3 unbanned by ann
192.0.2.1/32 1 0 a known source
`; got != want {
		t.Error(got)
	}
}

func TestACounterKeepsTheLargestAmongTooMany(t *testing.T) {
	var n names
	for i := range 3 * mostCounted {
		if n.count(fmt.Sprint(i), 1); i%1000 == 0 {
			n.count("frequent", 1)
		}
	}
	if first := n.ranked()[0]; !n.pruned || len(n.counts) > mostCounted || first != (control.Ranked{Name: "frequent", Count: 3 * mostCounted / 1000}) {
		t.Errorf("%v of %d", first, len(n.counts))
	}
}

package geo

import (
	"bytes"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/maxmind/mmdbwriter"
	. "github.com/maxmind/mmdbwriter/mmdbtype" //nolint:revive // The records read like the vendors' own.

	"github.com/hv-edge/hv-edge/edge/control"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fileOf gives 192.0.2.0/24 and 2001:db8::/32 this record.
func fileOf(t testing.TB, record Map) []byte {
	tree, err := mmdbwriter.New(mmdbwriter.Options{DatabaseType: "test", IncludeReservedNetworks: true, BuildEpoch: 1})
	check(t, err)
	for _, text := range []string{"192.0.2.0/24", "2001:db8::/32"} {
		_, network, _ := net.ParseCIDR(text)
		check(t, tree.Insert(network, record))
	}
	var file bytes.Buffer
	_, err = tree.WriteTo(&file)
	check(t, err)
	return file.Bytes()
}

var (
	country = Map{"country": Map{"iso_code": String("NL"), "names": Map{"en": String("Netherlands")}}}
	network = Map{"autonomous_system_number": Uint32(64500), "autonomous_system_organization": String("Example\n")}
	both    = control.Place{Country: "NL", ASN: 64500, Network: "Example"}
	inside  = netip.MustParseAddr("192.0.2.7")
)

func TestEachVendorsLayout(t *testing.T) {
	for name, records := range map[string][]Map{
		"GeoLite2 and DB-IP":   {country, network},
		"only a registration":  {network, {"registered_country": Map{"iso_code": String("NL")}}},
		"all in one":           {{"country": country["country"], "traits": network}},
		"IPinfo Lite":          {{"country": String("Netherlands"), "country_code": String("NL"), "asn": String("AS64500"), "as_name": String("Example")}},
		"IPinfo's older files": {{"country": String("NL")}, {"asn": String("AS64500"), "name": String("Example")}, {"country": String("BE")}},
	} {
		var paths []string
		for _, record := range records {
			paths = append(paths, filepath.Join(t.TempDir(), "a.mmdb"))
			check(t, os.WriteFile(paths[len(paths)-1], fileOf(t, record), 0o600))
		}
		var atlas Atlas
		check(t, atlas.Refresh(paths))
		for addr, want := range map[string]control.Place{"192.0.2.7": both, "2001:db8::1": both, "198.51.100.1": {}} {
			if got := atlas.Locate(netip.MustParseAddr(addr)); got != want {
				t.Errorf("%s: %s is in %+v", name, addr, got)
			}
		}
	}
}

func TestAChangedFileIsReadAndADamagedOneRefused(t *testing.T) {
	var atlas Atlas
	paths, good := []string{filepath.Join(t.TempDir(), "a.mmdb")}, fileOf(t, country)
	if err := atlas.Refresh(paths); err == nil || !atlas.Empty() {
		t.Fatalf("a missing file gave %v", err)
	}
	check(t, os.WriteFile(paths[0], good, 0o600))
	check(t, atlas.Refresh(paths))
	for name, content := range map[string][]byte{
		"empty": nil, "cut short": good[:len(good)/2], "of another kind": fileOf(t, Map{"is_vpn": Bool(true)}),
		"a broken tree": append(bytes.Repeat([]byte{0xff}, 64), good[64:]...),
	} {
		check(t, os.WriteFile(paths[0], content, 0o600))
		if err := atlas.Refresh(paths); err == nil || !strings.Contains(err.Error(), "last good copy") || atlas.Locate(inside).Country != "NL" {
			t.Errorf("%s: %v, and then %+v", name, err, atlas.Locate(inside))
		}
	}
	check(t, os.WriteFile(paths[0], fileOf(t, network), 0o600))
	if check(t, atlas.Refresh(paths)); atlas.Locate(inside) != (control.Place{ASN: 64500, Network: "Example"}) {
		t.Errorf("after the change: %+v", atlas.Locate(inside))
	}
}

func FuzzFile(f *testing.F) {
	f.Add(fileOf(f, country))
	f.Add(fileOf(f, network))
	f.Fuzz(func(t *testing.T, content []byte) {
		if db, err := parse(content); err == nil {
			var atlas Atlas
			if atlas.databases.Store(&[]*database{db}); len(atlas.Locate(inside).Country) > 2 {
				t.Error(atlas.Locate(inside))
			}
		}
	})
}

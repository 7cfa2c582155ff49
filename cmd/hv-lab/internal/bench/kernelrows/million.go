package kernelrows

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/kernel/nettest"
)

const (
	ipsetRestore = "ipset restore"
	nftFile      = "nft -f"
	// With a size and no flags, the set gets a hash table that never has to grow.
	nftTable = `table inet peer {
	set bans { type ipv4_addr; size 1048576; }
	chain input { type filter hook input priority 0; ip saddr @bans drop; }
}
`
	// With this many buckets the set never has to grow. Without this line in the
	// same file, ipset would ask the kernel for the set's type at every address.
	ipsetHeader = "create " + ipsetName + " hash:ip hashsize 1048576 maxelem 1048576\n"
	// settle lets the kernel free a namespace's sets before the next subject starts.
	settle = 500 * time.Millisecond
)

// loader puts the addresses in a file into force, and returns how long its command took.
type loader func(l *lab.Lab, path string) (time.Duration, error)

func loadMillion(ctx context.Context, m *bench.Suite) error {
	plain, sample := ipv4.list(million, "", ""), sampleOfMillion()
	subject := func(name string, text []byte, load loader, links ...string) bench.Subject {
		return bench.Subject{Name: name, Run: func(context.Context) ([]float64, error) {
			var took time.Duration
			err := inLab(m.Binary, func(l *lab.Lab) error {
				path, err := save(l, "addresses", text)
				if err != nil {
					return err
				}
				if took, err = load(l, path); err != nil {
					return err
				}
				return checkInForce(l, sample, links)
			})
			time.Sleep(settle)
			return []float64{took.Seconds()}, err
		}}
	}
	return m.Compare(ctx, bench.Comparison{
		Title: "A million addresses into force", Rounds: min(m.Rounds, 3),
		Measures: []bench.Measure{
			{Unit: "seconds", Targets: map[string]float64{ipsetRestore: 1, nftFile: 2}, Headline: "Loading a million addresses"},
		},
		Subjects: []bench.Subject{
			// A link added after the daemon has ended has no XDP, and so tests nftables.
			subject(ours, plain, importInto("auto"), linkName, "eth1"),
			subject(ipsetRestore, append([]byte(ipsetHeader), ipv4.list(million, "add "+ipsetName+" ", "")...), restoreIpset, linkName),
			subject(nftFile, slices.Concat([]byte("add element inet peer bans {\n"), ipv4.list(million, "", ","), []byte("}\n")), loadNft, linkName),
			subject(ours+", xdp only", plain, importInto("xdp"), linkName),
			subject(ours+", nftables only", plain, importInto("nftables"), linkName),
			subject(ours+", ipset only", plain, importInto("ipset"), linkName),
		},
	})
}

// sampleOfMillion has every 500th address, and the last to be written, in the file's order or in sorted order.
func sampleOfMillion() (sample []netip.Addr) {
	highest := ipv4.source(0)
	for n := range million {
		source := ipv4.source(n)
		if highest.Less(source) {
			highest = source
		}
		if n%500 == 499 {
			sample = append(sample, source)
		}
	}
	return append(sample, highest)
}

func checkInForce(l *lab.Lab, sample []netip.Addr, links []string) error {
	for _, link := range links {
		if link != linkName {
			err := errors.Join(
				nettest.Join(nettest.End{Namespace: l.Host, Name: link}, nettest.End{Namespace: l.World, Name: link}),
				l.Host.Sysctl("ipv4/conf/all/rp_filter", "0"), l.Host.Sysctl("ipv4/conf/"+link+"/rp_filter", "0"))
			if err != nil {
				return err
			}
		}
		err := withProbe(l, link, lab.Port, func(p *probe) error {
			return errors.Join(p.expectDropped(sample...), p.expectPassed(ipv4.source(million)))
		})
		if err != nil {
			return fmt.Errorf("over %s: %w", link, err)
		}
	}
	return nil
}

// importInto kills the daemon as soon as the command returns, so that it can finish nothing afterwards.
func importInto(backend string) loader {
	return func(l *lab.Lab, path string) (time.Duration, error) {
		a, err := startDaemon(l, fmt.Sprintf("backend = %q", backend))
		if err != nil {
			return 0, err
		}
		defer a.Kill()
		start := time.Now()
		_, err = a.Run("lists", "import", path, "--name", "million")
		return time.Since(start), err
	}
}

func timeCommand(l *lab.Lab, command ...string) (time.Duration, error) {
	start := time.Now()
	err := runAll(l, command)
	return time.Since(start), err
}

func restoreIpset(l *lab.Lab, path string) (time.Duration, error) {
	took, err := timeCommand(l, "ipset", "restore", "-file", path)
	if err != nil {
		return 0, err
	}
	return took, runAll(l, dropIpsetMembers)
}

func loadNft(l *lab.Lab, path string) (time.Duration, error) {
	if err := runAll(l, []string{"nft", nftTable}); err != nil {
		return 0, err
	}
	return timeCommand(l, "nft", "-f", path)
}

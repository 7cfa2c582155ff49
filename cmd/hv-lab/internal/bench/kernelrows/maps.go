package kernelrows

import (
	"context"
	"errors"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
)

func measureMaps(ctx context.Context, m *bench.Suite) error {
	for _, c := range []struct {
		title string
		bans  int
	}{
		{"BPF maps, empty, at their default sizes", 0},
		{"BPF maps, holding 1,000,000 IPv4 bans", million},
	} {
		err := withDaemon(m.Binary, ipv4, c.bans, func(_ *lab.Lab, daemon *filter) error {
			peer, err := loadXDPFilter(ipv4, c.bans)
			if err != nil {
				return err
			}
			defer peer.close()
			return m.Compare(ctx, bench.Comparison{
				Title: c.title, Rounds: 1, Measures: []bench.Measure{{Unit: "MiB"}},
				Subjects: []bench.Subject{{Name: daemon.name, Run: daemon.mapMemory}, {Name: peer.name, Run: peer.mapMemory}},
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// mapMemory adds up what the kernel reports for each map.
func (f *filter) mapMemory(context.Context) ([]float64, error) {
	var total uint64
	for _, m := range f.maps {
		info, err := m.Info()
		if err != nil {
			return nil, err
		}
		bytes, _ := info.Memlock()
		total += bytes
	}
	if total == 0 {
		return nil, errors.New("the kernel does not report the maps' memory")
	}
	return []float64{float64(total) / (1 << 20)}, nil
}

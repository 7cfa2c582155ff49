package rank

import (
	"cmp"
	"net/netip"
	"slices"
	"time"
)

const (
	maxSubnets       = 128
	samplesPerSubnet = 8
	// minSubnets is the smallest population that is believed.
	minSubnets = 3
)

var noSubnet netip.Prefix

// population is recent samples of the population, in which each subnet weighs the
// same however many servers it holds. The subnet heard from last is at the end.
type population []voice

type voice struct {
	Subnet  netip.Prefix `json:"subnet"`
	Samples []float64    `json:"samples"`
}

func (c *population) add(subnet netip.Prefix, sample float64) {
	v := voice{Subnet: subnet}
	if i := slices.IndexFunc(*c, func(v voice) bool { return v.Subnet == subnet }); i >= 0 {
		v = (*c)[i]
		*c = slices.Delete(*c, i, i+1)
	}
	v.Samples = last(append(v.Samples, sample), samplesPerSubnet)
	*c = last(append(*c, v), maxSubnets)
}

// quantile leaves out one subnet's samples. It also stops a whole subnet's
// weight short of the top, so that no single one can set it.
func (c population) quantile(q float64, except netip.Prefix) (value float64, ok bool) {
	type weighted struct{ value, weight float64 }
	var all []weighted
	subnets := 0.0
	for _, v := range c {
		if v.Subnet != except && len(v.Samples) > 0 {
			subnets++
			for _, sample := range v.Samples {
				all = append(all, weighted{sample, 1 / float64(len(v.Samples))})
			}
		}
	}
	if subnets < minSubnets {
		return 0, false
	}
	slices.SortFunc(all, func(a, b weighted) int { return cmp.Compare(a.value, b.value) })
	const rounding = 1e-9
	wanted := min(q*subnets, subnets-1) - rounding
	for _, sample := range all {
		value = sample.value
		if wanted -= sample.weight; wanted <= 0 {
			break
		}
	}
	return value, true
}

// transferClass is a class of transfers that may fairly be compared.
type transferClass uint8

func classOf(size int, rtt time.Duration, lossy bool) transferClass {
	bySize, _ := slices.BinarySearch([]int{16 << 10, 256 << 10}, size)
	byRTT, _ := slices.BinarySearch([]time.Duration{50 * time.Millisecond, 200 * time.Millisecond}, rtt)
	s := transferClass(bySize<<3 | byRTT<<1)
	if lossy {
		s++
	}
	return s
}

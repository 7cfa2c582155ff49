package nft

import (
	"fmt"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/hv-edge/hv-edge/kernel/internal/layer"
)

// Resume takes over the sets of bans that the rules use. A run that was killed may have left others, half filled.
func (b *Backend) Resume(state layer.State) (kept bool, err error) {
	rules, err := b.conn.GetRules(table, sourceChain)
	if err != nil {
		return false, fmt.Errorf("list the rules: %w", err)
	}
	err = b.renew(state, func(generation int, _ []*nftables.Set) (*list, error) {
		bans := b.newBans(generation)
		for _, r := range rules {
			for _, e := range r.Exprs {
				if lookup, ok := e.(*expr.Lookup); ok {
					bans.adopt(lookup.SetName)
				}
			}
		}
		kept = len(bans.sets) > 0
		return bans, nil
	})
	return kept, err
}

// adopt ignores a set that no generation of this list would have named so.
func (l *list) adopt(name string) {
	var version, bits, generation int
	growing := strings.Replace(name, "_fixed", "", 1)
	if _, err := fmt.Sscanf(growing, l.name+"_v%d_%d_g%d", &version, &bits, &generation); err != nil {
		return
	}
	s := shape{addrBits: map[int]int{4: 32, 6: 128}[version], bits: bits, fixed: name != growing}
	if set := (&list{name: l.name, generation: generation}).newSet(s); set.Name == name && 0 <= bits && bits <= s.addrBits {
		l.sets[s] = set
	}
}

package kernel

import "github.com/hv-edge/hv-edge/kernel/internal/ipset"

// ReadIpset returns the entries of another program's hash:ip or hash:net set,
// minus its nomatch entries. It never writes. A set with more than most
// entries is an error, and a missing one matches [io/fs.ErrNotExist].
// Expiries are accurate to a second. It needs CAP_NET_ADMIN.
func ReadIpset(name string, most int) ([]Entry, error) {
	entries, err := ipset.Read(name, most)
	for i, e := range entries {
		entries[i].Prefix = canonical(e.Prefix)
	}
	return entries, err
}

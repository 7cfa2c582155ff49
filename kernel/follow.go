package kernel

import "github.com/hv-edge/hv-edge/kernel/internal/ipset"

// ReadIpset returns the entries of another program's hash:ip or hash:net set,
// less the holes that nomatch entries cut. It never writes. A set with more than most
// entries is an error, and a missing one matches [io/fs.ErrNotExist].
// Expiries are good to a second. It needs CAP_NET_ADMIN.
func ReadIpset(name string, most int) ([]Entry, error) {
	members, err := ipset.Read(name, most)
	if err != nil {
		return nil, err
	}
	entries := make([]Entry, len(members))
	for i, m := range members {
		entries[i] = Entry{Prefix: canonical(m.Prefix), Expires: m.Expires}
	}
	return entries, nil
}

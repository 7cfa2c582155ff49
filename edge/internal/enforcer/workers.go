package enforcer

import (
	"context"
	"net/http"
	"net/netip"

	"github.com/hv-edge/hv-edge/edge/internal/lists"
	"github.com/hv-edge/hv-edge/edge/internal/share"
)

// Workers is what an Enforcer needs of the processes that face the network.
type Workers interface {
	Addrs() []netip.AddrPort
	// Sync returns once they have the table's changes, and have closed the connections of whoever is banned. Wake does not wait.
	Sync()
	Wake()
	Pardon(netip.Prefix)
	LoggedIn(netip.Addr)

	// These reach other servers, which the enforcer never does itself.
	Fetch(context.Context, lists.Download) lists.Fetched
	Connect(context.Context, share.Login) (share.Bucket, error)
	// Request follows no redirect, takes at most 30 s, and reads at most 16 MiB.
	Request(ctx context.Context, method, url string, header http.Header, body []byte) (status int, answer []byte, err error)
}

// Pardon clears the score and the recent attempts of every source that overlaps prefix.
func (e *Enforcer) Pardon(prefix netip.Prefix) {
	e.Guard.Pardon(prefix)
	e.Watcher.Pardon(prefix)
	e.Workers.Pardon(prefix)
}

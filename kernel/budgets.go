package kernel

import (
	"errors"
	"net/netip"

	"github.com/hv-edge/hv-edge/bpf"
)

// Budgets limit the packets that can be forged. They are in packets a second,
// up to 1,000,000, and zero turns one off. Only XDP enforces them. They apply
// on Scope.Ports, in host scope too, and never to an allowed source.
type Budgets struct {
	// Datagrams is for each source, an IPv4 address or a /64, and ProvenDatagrams for each [Flow].
	Datagrams, ProvenDatagrams int
	// SYNs is for each stranger. SYNCeiling is for all strangers together, and
	// again for all known sources.
	SYNs, SYNCeiling int
	// FailOpen passes the datagrams of a stranger that there is no room to meter.
	FailOpen bool
}

// Flow is the datagrams of a peer that has proved its address.
type Flow struct {
	Remote    netip.AddrPort
	LocalPort uint16
}

// SetBudgets replaces the budgets. Like AddKnown, AddFlow and RemoveFlow, it
// does nothing without XDP, and never waits for bans to be written.
func (f *Firewall) SetBudgets(budgets Budgets) error {
	if err := bpf.Rates(budgets).Validate(); err != nil || f.budgets == nil {
		return err
	}
	return f.budgets.SetRates(bpf.Rates(budgets))
}

// AddKnown adds or refreshes a known source, a /32 or /64, until it expires.
// Its datagrams are metered apart from strangers', and its SYNs are limited only by a
// ceiling. When there is no room, the one refreshed longest ago is evicted.
func (f *Firewall) AddKnown(source Entry) error {
	if !source.Prefix.IsValid() {
		return errors.New("a known source needs a valid prefix")
	}
	if f.budgets == nil {
		return nil
	}
	return f.budgets.AddKnown(canonical(source.Prefix), source.Expires)
}

// AddFlow gives a flow a budget of its own, or fails if there is no room.
// Connections can share a flow, so it lasts until every AddFlow that
// succeeded has had its RemoveFlow.
func (f *Firewall) AddFlow(flow Flow) error {
	if f.budgets == nil {
		return nil
	}
	return f.budgets.AddFlow(flow.Remote, flow.LocalPort)
}

// RemoveFlow undoes one AddFlow. A missing flow is no error.
func (f *Firewall) RemoveFlow(flow Flow) error {
	if f.budgets == nil {
		return nil
	}
	return f.budgets.RemoveFlow(flow.Remote, flow.LocalPort)
}

func (o Options) budgetSizes() bpf.Sizes {
	return bpf.Sizes{Strangers4: o.BudgetSources4, Strangers6: o.BudgetSources6, Known: o.KnownSources, Flows: o.Flows}
}

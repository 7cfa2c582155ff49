package guard

// Verdict is the answer to a connection attempt.
type Verdict uint8

// The verdicts. Refusals stand in the order in which they are checked.
const (
	Admit Verdict = iota
	Invalid
	Blacklisted
	GlobalFull
	Banned
	TableFull
	Rate
	AddressFull
	SubnetRate
	SubnetFull
	VerdictCount
)

func (v Verdict) String() string {
	return [VerdictCount]string{
		"admit", "invalid", "blacklisted", "global-full", "banned",
		"table-full", "rate", "address-full", "subnet-rate", "subnet-full",
	}[v]
}

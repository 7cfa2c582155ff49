package kernel

// Idle returns a Firewall that leaves the kernel alone, and gives reason as the status of every layer.
func Idle(reason string) *Firewall {
	f := &Firewall{table: newTable(Scope{}, 0)}
	for _, d := range drivers {
		f.layers = append(f.layers, &layerState{driver: d, unused: reason})
	}
	f.publish()
	return f
}

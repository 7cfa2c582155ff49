package edge

// Save returns nil once every change to the ban table is on disk. Those that are not would be lost by [Edge.Leave].
func (e *Edge) Save() error { return e.enforcer.Save() }

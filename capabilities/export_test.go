package capabilities

// KeepOnly is KeepForRestart with nothing kept for the restart.
func KeepOnly(running ...Feature) error { return keepFor(running, nil) }

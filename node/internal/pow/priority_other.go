//go:build !linux

package pow

// atLowPriority only runs work, where priorities belong to whole processes.
func atLowPriority(work func()) { work() }

//go:build !linux

package pow

// lowerPriority does nothing where priorities belong to whole processes.
func lowerPriority() {}

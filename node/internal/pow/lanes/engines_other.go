//go:build !amd64 || purego

package lanes

func vectorEngines() []Engine { return nil }

//go:build !linux

package gauge

import "syscall"

func kernelPath(syscall.Conn) Path { return Path{} }

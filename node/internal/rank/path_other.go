//go:build !linux

package rank

import "syscall"

func kernelPath(syscall.Conn) Path { return Path{} }

package capabilities

import (
	"errors"
	"fmt"
	"os"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// Sandbox is what a confined process can still reach, beside the descriptors that it has open.
type Sandbox struct {
	// Read names files and directories, and Write directories. Those that do not exist are left out.
	Read, Write []string
	// Network allows TCP and UDP sockets that do not listen, and UnixSockets connecting to a server's file.
	Network, UnixSockets bool
}

const (
	readAccess  = ll.AccessFSReadFile | ll.AccessFSReadDir
	writeAccess = readAccess | ll.AccessFSWriteFile | ll.AccessFSTruncate | ll.AccessFSMakeReg | ll.AccessFSRemoveFile | ll.AccessFSMakeDir | ll.AccessFSRemoveDir
)

// Confine takes every capability from this process for good, and keeps it from starting or signalling
// another and from all files but the sandbox's. It ends with its parent's thread. Where
// the kernel lacks seccomp or Landlock, it does what it can and says what is missing.
func Confine(s Sandbox) (missing []string, err error) {
	if err := keepOnly(nil, nil); err != nil {
		return nil, fmt.Errorf("drop capabilities: %w", err)
	}
	unix.Umask(0o077)
	if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
		return nil, fmt.Errorf("tie the process to its parent: %w", err)
	}
	if _, err := ll.LandlockGetABIVersion(); err != nil {
		missing = append(missing, fmt.Sprintf("Landlock (%v), so it can open every file that its user can", err))
	} else if err := s.restrictFiles(); err != nil {
		return nil, fmt.Errorf("restrict files: %w", err)
	}
	if err := s.restrictCalls(); errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EPERM) {
		missing = append(missing, fmt.Sprintf("seccomp (%v), so it can start and signal processes", err))
	} else if err != nil {
		return nil, fmt.Errorf("restrict system calls: %w", err)
	}
	return missing, nil
}

func (s Sandbox) restrictFiles() error {
	rules := []landlock.Rule{landlock.PathAccess(writeAccess, s.Write...).IgnoreIfMissing()}
	for _, path := range s.Read {
		// What this user cannot see needs no rule.
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			rules = append(rules, landlock.PathAccess(readAccess, path))
		} else if err == nil {
			rules = append(rules, landlock.PathAccess(ll.AccessFSReadFile, path))
		}
	}
	config := landlock.Config{HandledAccessFS: landlock.V5.HandledAccessFS, Scoped: ll.ScopeSignal}
	return config.BestEffort().Restrict(rules...)
}

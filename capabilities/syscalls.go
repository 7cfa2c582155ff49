package capabilities

import (
	"fmt"
	"os"
	"slices"
	"strings"

	seccomp "github.com/elastic/go-seccomp-bpf"
	"github.com/elastic/go-seccomp-bpf/arch"
	"golang.org/x/sys/unix"
)

// harmless are the calls of Go's runtime, of files and of connected sockets. Some exist on few architectures.
// None changes a file's owner, mode or attributes, which Landlock does not cover.
const harmless = `read write futex epoll_pwait epoll_ctl recvmmsg recvmsg recvfrom sendmmsg sendmsg sendto writev readv close
	accept4 connect shutdown getsockopt setsockopt getsockname getpeername
	epoll_create1 eventfd2 pipe2 ppoll pselect6 splice sendfile copy_file_range dup3
	nanosleep clock_nanosleep clock_gettime gettimeofday sched_yield sched_getaffinity restart_syscall
	mmap munmap mprotect madvise mremap brk mincore memfd_create getrandom
	rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack set_robust_list rseq exit exit_group
	timer_create timer_settime timer_delete setitimer
	getpid getppid gettid getuid geteuid getgid getegid getrlimit getrusage getpriority setpriority uname sysinfo capget
	pread64 pwrite64 lseek fstat newfstatat fstatat statx statfs fstatfs getdents64 readlinkat faccessat faccessat2 getcwd
	fsync fdatasync ftruncate fallocate flock mkdirat unlinkat renameat renameat2 linkat
	mmap2 fstat64 fstatat64 ftruncate64 _llseek futex_time64 clock_gettime64 ugetrlimit`

func (s Sandbox) policy() (*seccomp.Policy, error) {
	known, err := arch.GetInfo("")
	if err != nil {
		return nil, fmt.Errorf("%w: %w", unix.ENOSYS, err)
	}
	allowed := seccomp.SyscallGroup{Action: seccomp.ActionAllow}
	allowed.Names = slices.DeleteFunc(strings.Fields(harmless), func(name string) bool { _, has := known.SyscallNames[name]; return !has })
	allow := func(name string, conditions ...seccomp.Condition) {
		allowed.NamesWithCondtions = append(allowed.NamesWithCondtions, seccomp.NameWithConditions{Name: name, Conditions: conditions})
	}
	arg := func(index uint32, operation seccomp.Operation, value int) seccomp.Condition {
		return seccomp.Condition{Argument: index, Operation: operation, Value: uint64(value)}
	}
	allow("clone", arg(0, seccomp.BitsSet, unix.CLONE_THREAD))
	allow("tgkill", arg(0, seccomp.Equal, os.Getpid()))
	allow("kill", arg(0, seccomp.Equal, os.Getpid()))
	allow("prlimit64", arg(0, seccomp.Equal, 0))
	allow("prctl", arg(0, seccomp.Equal, unix.PR_SET_VMA))
	// The commands in between can aim a signal at another process.
	allow("fcntl", arg(1, seccomp.LessThan, unix.F_SETOWN))
	for _, command := range []int{unix.F_DUPFD_CLOEXEC, unix.F_ADD_SEALS, unix.F_GET_SEALS} {
		allow("fcntl", arg(1, seccomp.Equal, command))
	}
	// Before Linux 6.2, Landlock lets an open that asks for no writing empty the file.
	allow("openat", arg(2, seccomp.BitsNotSet, unix.O_TRUNC))
	allow("openat", arg(2, seccomp.BitsSet, unix.O_WRONLY), arg(2, seccomp.BitsNotSet, unix.O_RDWR))
	allow("openat", arg(2, seccomp.BitsSet, unix.O_RDWR), arg(2, seccomp.BitsNotSet, unix.O_WRONLY))
	if s.Network {
		allowed.Names = append(allowed.Names, "bind")
		for _, family := range []int{unix.AF_INET, unix.AF_INET6} {
			allow("socket", arg(0, seccomp.Equal, family), arg(2, seccomp.LessOrEqual, unix.IPPROTO_UDP))
		}
	}
	if s.UnixSockets {
		allow("socket", arg(0, seccomp.Equal, unix.AF_UNIX), arg(1, seccomp.Equal, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC))
	}
	// A filter cannot read the flags of clone3. On this answer, a C library uses clone instead.
	unreadable := seccomp.SyscallGroup{Names: []string{"clone3"}, Action: seccomp.ActionErrno | seccomp.Action(unix.ENOSYS)}
	return &seccomp.Policy{DefaultAction: seccomp.ActionErrno, Syscalls: []seccomp.SyscallGroup{unreadable, allowed}}, nil
}

// restrictCalls makes every other system call fail with EPERM, on all threads.
func (s Sandbox) restrictCalls() error {
	policy, err := s.policy()
	if err != nil {
		return err
	}
	return seccomp.LoadFilter(seccomp.Filter{NoNewPrivs: true, Flag: seccomp.FilterFlagTSync, Policy: *policy})
}

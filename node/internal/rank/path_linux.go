package rank

import (
	"syscall"

	"github.com/hv-edge/hv-edge/kernel/tcpinfo"
)

func kernelPath(conn syscall.Conn) Path {
	info, err := tcpinfo.Read(conn)
	if err != nil {
		return Path{}
	}
	return Path{RTT: info.RTT, Losses: info.Retransmits + info.OutOfOrder, Failing: info.Backoffs+info.Lost > 0}
}

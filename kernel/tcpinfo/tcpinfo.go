// Package tcpinfo reads what the Linux kernel knows of a TCP connection's path.
package tcpinfo

import (
	"cmp"
	"fmt"
	"math"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Info is one sample. What the kernel has not measured is zero.
type Info struct {
	RTT, MinRTT, RTTVar time.Duration
	// Retransmits counts segments sent again, over the connection's life, and
	// Duplicates those of them that the peer says it already had.
	Retransmits, Duplicates uint32
	// Backoffs counts the retransmission timeouts, and Probes the keep-alive or
	// window probes, that are unanswered now.
	Backoffs, Probes uint32
	// Lost and Unacked count segments in flight now.
	Lost, Unacked uint32
	// OutOfOrder counts segments that arrived ahead of a gap.
	OutOfOrder, SegmentsIn, SegmentsOut uint32
	// NotSent, PeerWindow and MSS are in bytes, CongestionWindow in segments.
	NotSent, PeerWindow, MSS, CongestionWindow uint32
	BytesAcked, BytesReceived                  uint64
	// Busy is the time spent with data to deliver, and WindowLimited the part of
	// it spent waiting for the peer's window.
	Busy, WindowLimited time.Duration
	// SinceData and SinceAck have passed since the peer last sent either.
	SinceData, SinceAck time.Duration
}

// Read samples a TCP connection, with one system call.
func Read(conn syscall.Conn) (Info, error) {
	var sample *unix.TCPInfo
	raw, err := conn.SyscallConn()
	if err == nil {
		closed := raw.Control(func(fd uintptr) { sample, err = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) })
		err = cmp.Or(closed, err)
	}
	if err != nil {
		return Info{}, fmt.Errorf("read TCP_INFO: %w", err)
	}
	return infoOf(sample), nil
}

// Decode reads a struct tcp_info of any kernel's length, as sock_diag reports it.
func Decode(data []byte) Info {
	var sample unix.TCPInfo
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&sample)), unsafe.Sizeof(sample)), data)
	return infoOf(&sample)
}

func infoOf(k *unix.TCPInfo) Info {
	info := Info{
		RTT: micros(k.Rtt), RTTVar: micros(k.Rttvar),
		Retransmits: k.Total_retrans, Duplicates: k.Dsack_dups, Backoffs: uint32(k.Retransmits), Probes: uint32(k.Probes),
		Lost: k.Lost, Unacked: k.Unacked,
		OutOfOrder: k.Rcv_ooopack, SegmentsIn: k.Segs_in, SegmentsOut: k.Segs_out,
		NotSent: k.Notsent_bytes, PeerWindow: k.Snd_wnd, MSS: k.Snd_mss, CongestionWindow: k.Snd_cwnd,
		BytesAcked: k.Bytes_acked, BytesReceived: k.Bytes_received,
		Busy: micros(k.Busy_time), WindowLimited: micros(k.Rwnd_limited),
		SinceData: time.Duration(k.Last_data_recv) * time.Millisecond,
		SinceAck:  time.Duration(k.Last_ack_recv) * time.Millisecond,
	}
	if k.Min_rtt != math.MaxUint32 { // the kernel's "no sample yet"
		info.MinRTT = micros(k.Min_rtt)
	}
	return info
}

func micros[T uint32 | uint64](n T) time.Duration { return time.Duration(n) * time.Microsecond }

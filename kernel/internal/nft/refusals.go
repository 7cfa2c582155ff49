package nft

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/internal/nfnetlink"
)

// logGroup is the NFLOG group that the slots report to. The one before it is package claim's.
const logGroup = 'h'<<8 | 'v' + 1

// From linux/netfilter/nfnetlink_log.h.
const (
	logConfig                              = 1
	configCommand, configMode, configBatch = 1, 2, 5
	commandBind, copyPacket                = 1, 2
	logPayload, logPrefix                  = 9, 10
)

// Refusal says which limit a connection was over.
type Refusal string

// The refusals. Crowded is none: it reports a SYN beyond a cap, whose address is unproven.
const (
	SourceRate Refusal = "rate"
	SourceFull Refusal = "address-full"
	SubnetRate Refusal = "subnet-rate"
	SubnetFull Refusal = "subnet-full"
	Crowded    Refusal = "crowded"
)

// Refusals receives what the slots report.
type Refusals struct{ conn *netlink.Conn }

// ListenForRefusals needs CAP_NET_ADMIN, and works for one caller in each network namespace.
func ListenForRefusals() (*Refusals, error) {
	conn, err := nfnetlink.Dial()
	if err != nil {
		return nil, err
	}
	const headerLen = 40 // of IPv6, and more than that of IPv4
	_, err = nfnetlink.Request{
		Subsystem: unix.NFNL_SUBSYS_ULOG, Command: logConfig, Resource: logGroup, Flags: netlink.Acknowledge,
		Attributes: func(e *netlink.AttributeEncoder) {
			e.Uint8(configCommand, commandBind)
			e.Bytes(configMode, []byte{0, 0, 0, headerLen, copyPacket, 0})
			e.Uint32(configBatch, 1)
		},
	}.Do(conn)
	// In a flood, a report that is lost is followed by another.
	if err = errors.Join(err, conn.SetOption(netlink.NoENOBUFS, true), conn.SetReadBuffer(socketBuffer)); err != nil {
		return nil, errors.Join(fmt.Errorf("listen to NFLOG group %d: %w", logGroup, err), conn.Close())
	}
	return &Refusals{conn}, nil
}

// Run calls each for every report, until ctx ends.
func (r *Refusals) Run(ctx context.Context, each func(service string, why Refusal, client netip.Addr)) error {
	return nfnetlink.Follow(ctx, r.conn, func(m netlink.Message) {
		body := nfnetlink.Body(m)
		service, why, ok := strings.Cut(strings.TrimRight(string(nfnetlink.Find(body, logPrefix)), "\x00"), " ")
		switch header := nfnetlink.Find(body, logPayload); {
		case !ok || len(header) < 40:
		case m.Data[0] == unix.NFPROTO_IPV4:
			each(service, Refusal(why), netip.AddrFrom4([4]byte(header[12:])))
		default:
			each(service, Refusal(why), netip.AddrFrom16([16]byte(header[8:])))
		}
	})
}

// Close gives up the group.
func (r *Refusals) Close() error { return r.conn.Close() }

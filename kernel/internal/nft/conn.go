package nft

import (
	"errors"
	"fmt"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"

	"github.com/hv-edge/hv-edge/kernel/internal/nfnetlink"
)

const (
	// socketBuffer holds the replies to a transaction with a rule for every prefix length.
	socketBuffer = 4 << 20
	// replyTimeout ends the library's wait for replies that a failed transaction never gets.
	replyTimeout = 10 * time.Second
)

// conn is a lasting nftables connection that stays usable after an error.
type conn struct {
	*nftables.Conn
	socket *netlink.Conn
	// encoded is reused by each transaction.
	encoded []byte
}

func dial() (*conn, error) {
	c := &conn{}
	var err error
	c.Conn, err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(socket *netlink.Conn) error {
		c.socket = socket
		return errors.Join(socket.SetReadBuffer(socketBuffer), socket.SetWriteBuffer(socketBuffer))
	}))
	if err != nil {
		return nil, fmt.Errorf("open a netfilter socket: %w", err)
	}
	return c, nil
}

func (c *conn) Close() error { return c.CloseLasting() }

// commit sends what has been queued as one transaction.
func (c *conn) commit() error {
	if err := c.socket.SetReadDeadline(time.Now().Add(replyTimeout)); err != nil {
		return err
	}
	err := c.Flush()
	if err != nil {
		// Unread replies would be taken for the next request's. A broken socket fails that request too.
		_ = nfnetlink.Drain(c.socket, func(netlink.Message) {})
	}
	return errors.Join(err, c.socket.SetReadDeadline(time.Time{}))
}

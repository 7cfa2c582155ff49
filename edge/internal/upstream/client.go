package upstream

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"

	"github.com/hv-edge/hv-edge/edge/internal/message"
)

// Client is where a request came from, and its response goes.
type Client interface {
	// WriteHead takes an interim or the final head, and keeps no hold on header.
	WriteHead(status int, header message.Header)
	// MarkOwn comes before a head that is the proxy's, and must not be judged as the upstream's.
	MarkOwn()
	// What is written may be held back until Flush, or the end.
	io.Writer
	Flush()
	// SetTrailer follows the last write.
	SetTrailer(message.Header)
	// Reset ends a response that was cut short, so that no one takes it for whole.
	Reset()
	Hijack() (net.Conn, *bufio.ReadWriter, error)

	// Context ends if the request is cancelled. It is costly, so an ordinary request does without.
	Context() context.Context
	// CloseOnCancel closes link if the request is cancelled before KeepOpen, which reports that it was not.
	CloseOnCancel(link io.Closer)
	KeepOpen() bool

	Sharer
}

// Refuse answers with a status and a line of text.
func Refuse(c Client, status int, text string, more ...message.Field) {
	c.MarkOwn()
	c.WriteHead(status, append(message.Header{{Name: "Content-Type", Value: "text/plain; charset=utf-8"}, {Name: "X-Content-Type-Options", Value: "nosniff"}}, more...))
	_, _ = io.WriteString(c, text+"\n") // The client has gone.
}

func refuse(c Client, status int, more ...message.Field) {
	Refuse(c, status, http.StatusText(status), more...)
}

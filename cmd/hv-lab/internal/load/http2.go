package load

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"strconv"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// http2Client makes one GET at a time. An http.Transport would cost more than the server that it measures.
type http2Client struct {
	framer  *http2.Framer
	out     *bufio.Writer
	encoder *hpack.Encoder
	decoder *hpack.Decoder
	block   bytes.Buffer
	fields  []hpack.HeaderField
	stream  uint32
	status  int
	// unpaid is what has come since the connection's window was last widened.
	unpaid uint32
}

func newHTTP2Client(conn net.Conn, host, path string) (*http2Client, error) {
	c := &http2Client{out: bufio.NewWriter(conn), stream: 1, fields: []hpack.HeaderField{
		{Name: ":method", Value: "GET"}, {Name: ":scheme", Value: "https"}, {Name: ":authority", Value: host}, {Name: ":path", Value: path},
		{Name: "user-agent", Value: "hv-lab"}, {Name: "accept", Value: "*/*"},
	}}
	c.framer, c.encoder = http2.NewFramer(c.out, bufio.NewReader(conn)), hpack.NewEncoder(&c.block)
	c.framer.SetReuseFrames()
	c.decoder = hpack.NewDecoder(4<<10, func(f hpack.HeaderField) {
		if f.Name == ":status" {
			c.status, _ = strconv.Atoi(f.Value) // Zero is no right answer either.
		}
	})
	_, err := io.WriteString(c.out, http2.ClientPreface)
	return c, errors.Join(err, c.framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: math.MaxInt32}), c.framer.WriteWindowUpdate(0, 1<<30))
}

func (c *http2Client) get() (status int, size int64, err error) {
	c.block.Reset()
	for _, f := range c.fields {
		err = cmp.Or(err, c.encoder.WriteField(f))
	}
	err = cmp.Or(err, c.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: c.stream, BlockFragment: c.block.Bytes(), EndStream: true, EndHeaders: true}))
	c.stream, c.status = c.stream+2, 0
	for ended := false; err == nil && !ended; {
		var frame http2.Frame
		if err = c.out.Flush(); err == nil {
			frame, err = c.framer.ReadFrame()
		}
		switch f := frame.(type) {
		case *http2.HeadersFrame:
			_, err = c.decoder.Write(f.HeaderBlockFragment())
			ended, err = f.StreamEnded(), cmp.Or(err, c.decoder.Close())
		case *http2.DataFrame:
			size, ended = size+int64(len(f.Data())), f.StreamEnded()
			if c.unpaid += f.Length; c.unpaid >= 1<<24 {
				err, c.unpaid = c.framer.WriteWindowUpdate(0, c.unpaid), 0
			}
		case *http2.SettingsFrame:
			if !f.IsAck() {
				err = c.framer.WriteSettingsAck()
			}
		case *http2.RSTStreamFrame, *http2.GoAwayFrame:
			err = fmt.Errorf("the server sent %v", f)
		}
	}
	return c.status, size, err
}

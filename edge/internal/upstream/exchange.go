package upstream

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/message"
)

const (
	longestHead = 1 << 20
	mostInterim = 16
)

var (
	errTimeout = errors.New("no response in time")
	errUpload  = errors.New("the client's upload failed")
)

// exchange is one request on one link.
type exchange struct {
	proxy   *Proxy
	link    *link
	client  Client
	request *message.Request
	// uploaded is nil without a request body.
	uploaded chan error
	// wanted says whether the upstream wants a body that the client holds back until asked.
	wanted chan bool
	// relayed is set once the whole response has been read.
	relayed bool

	// mu orders the end of an upload, which starts the timeout, and the response, which ends it.
	mu                     sync.Mutex
	answered, uploadFailed bool
}

// ask returns once the head of the final response has come.
func (p *Proxy) ask(now time.Time, c Client, r *message.Request) (*exchange, error) {
	repeatable := r.ContentLength == 0 && (r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == http.MethodOptions)
	if l := p.pool.take(now, repeatable); l != nil {
		x, err := p.askOn(now, l, c, r)
		if err == nil || l.spoke || errors.Is(err, errTimeout) || errors.Is(err, errUpload) || c.Context().Err() != nil {
			return x, err
		}
		// The upstream may have closed the link just as we used it.
		if p.pool.learn(l, false); !repeatable {
			return nil, err
		}
	}
	l, err := p.dial.open(c.Context())
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errUnreachable, err)
	}
	return p.askOn(time.Now(), l, c, r)
}

func (p *Proxy) askOn(now time.Time, l *link, c Client, r *message.Request) (x *exchange, err error) {
	if x, l.spoke = &l.bodiless, false; r.ContentLength != 0 {
		x = new(exchange)
	}
	*x = exchange{proxy: p, link: l, client: c, request: r}
	if c.CloseOnCancel(l.socket); r.ContentLength == 0 {
		err = x.sendHead(now)
	} else {
		x.startUpload()
	}
	if err == nil {
		err = x.receive()
	}
	x.want(false)
	x.mu.Lock()
	defer x.mu.Unlock()
	if err != nil {
		if x.end(); x.uploadFailed {
			return nil, errUpload
		}
		return nil, err
	}
	x.answered, l.answeredAt = true, time.Now()
	return x, nil
}

// sendHead sends a request that has no body. One deadline covers that and the wait for the response.
func (x *exchange) sendHead(now time.Time) error {
	l := x.link
	var deadline time.Time
	if l.writeTimeout = 0; x.proxy.config.Timeout > 0 {
		deadline = now.Add(x.proxy.config.Timeout)
	}
	_ = l.conn.SetDeadline(deadline) // On a closed socket, the write fails too.
	x.proxy.writeHead(l.out, x.request)
	return l.out.Flush()
}

// receive passes interim responses on, until the final one.
func (x *exchange) receive() error {
	response := &x.link.response
	for range mostInterim {
		switch err := response.Read(x.link.in, x.request.Method, longestHead); {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return errTimeout
		case err != nil && !x.link.spoke:
			return fmt.Errorf("it closed the connection without an answer: %w", err)
		case err != nil || response.Status >= http.StatusOK:
			return err
		case response.Status == http.StatusSwitchingProtocols:
			if to := upgrade(response.Header); to == "" || !strings.EqualFold(to, upgrade(x.request.Header)) || !x.sentWhole() {
				return errors.New("a switch of protocols that was not asked for, or in mid-upload")
			}
			return nil
		case response.Status == http.StatusContinue:
			// The client is told when its body is first read.
			x.want(true)
		default:
			x.client.WriteHead(response.Status, x.proxy.forClient(response))
		}
	}
	return fmt.Errorf("%d interim responses and no final one", mostInterim)
}

// end keeps the link only if both the request and the response went through it whole.
func (x *exchange) end() {
	l := x.link
	whole := x.relayed && !l.response.Close && x.sentWhole()
	if l.flushes = nil; x.client.KeepOpen() && whole {
		l.bodiless.client, l.bodiless.request = nil, nil
		x.proxy.pool.put(l, l.keepAlive)
	} else {
		l.close()
	}
}

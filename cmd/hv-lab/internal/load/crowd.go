package load

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	// A poller's connection carries this many requests.
	streamsEach = 100
	// An upload of this many bytes a second is just too fast to time out.
	trickleBytes = 1200
)

// scrape asks for pages at a steady rate, each from the next address, however long the answers take.
func (j Job) scrape(ctx context.Context) (result Result) {
	var mu sync.Mutex
	var requests sync.WaitGroup
	began := time.Now()
	atRate(ctx, j.PerSecond, func(n int) {
		requests.Go(func() {
			s, err := j.connect(ctx, j.First+n%j.Clients)
			if err == nil {
				stop := context.AfterFunc(ctx, func() { s.Close() })
				err = s.get()
				stop()
				s.Close()
			}
			mu.Lock()
			defer mu.Unlock()
			result.count(err)
		})
	})
	requests.Wait()
	result.Took = time.Since(began)
	return result
}

// again repeats what each of that many clients does until ctx ends, with a pause after each failure.
func again(ctx context.Context, clients int, once func(n int)) Result {
	var all sync.WaitGroup
	for n := range clients {
		all.Go(func() {
			for pause(ctx, 2*time.Second*time.Duration(n)/time.Duration(clients)); ctx.Err() == nil; pause(ctx, time.Second) {
				once(n)
			}
		})
	}
	all.Wait()
	return Result{}
}

// poll holds long polls over HTTP/2, all from one address.
func (j Job) poll(ctx context.Context) Result {
	transport := &http.Transport{Protocols: new(http.Protocols), DialTLSContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return dialTLS(ctx, j.First, target, clientTLS(j.host(j.First), HTTP2))
	}}
	transport.Protocols.SetHTTP2(true)
	return again(ctx, j.Clients/streamsEach, func(int) {
		conn, errConn := transport.NewClientConn(ctx, "https", target.String())
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+j.host(j.First)+"/poll", nil)
		if errConn == nil && err == nil {
			defer conn.Close()
			again(ctx, streamsEach, func(int) { _, _, _ = drain(conn.RoundTrip(request)) })
		}
	})
}

// trickle makes three good requests on each connection, and then uploads slowly.
func (j Job) trickle(ctx context.Context) Result {
	return again(ctx, j.Clients, func(n int) {
		s, err := j.connect(ctx, j.First+n)
		if err != nil {
			return
		}
		defer s.Close()
		for i := 0; i < 3 && err == nil; i++ {
			err = s.get()
		}
		conn := s.Closer.(io.Writer)
		if err == nil {
			_, err = fmt.Fprintf(conn, "%s /upload HTTP/1.1\r\nHost: lab\r\nContent-Length: 1000000\r\n\r\n", http.MethodPost)
		}
		for ; err == nil && ctx.Err() == nil; pause(ctx, time.Second) {
			_, err = conn.Write(make([]byte, trickleBytes))
		}
	})
}

package main

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"runtime/debug"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hv-edge/hv-edge/node/internal/rpc"
)

const patience = time.Minute

// exchangeAll posts the bodies over HTTP/1.1, one at a time on each connection.
// The time leaves out the handshakes.
func exchangeAll(to netip.AddrPort, bodies [][]byte, connections int) (answers [][]byte, elapsed time.Duration, err error) {
	const head = "POST / HTTP/1.1\r\nHost: %v\r\nContent-Type: application/octet-stream\r\nContent-Length: %d\r\n\r\n%s"
	requests := make([][]byte, len(bodies))
	for i, body := range bodies {
		requests[i] = fmt.Appendf(nil, head, to, len(body), body)
	}
	sessions := make([]*tls.Conn, connections)
	for i := range sessions {
		// A Hashiverse server proves itself by signing its answers.
		if sessions[i], err = tls.DialWithDialer(&net.Dialer{Timeout: patience}, "tcp", to.String(), &tls.Config{InsecureSkipVerify: true}); err != nil {
			return nil, 0, err
		}
		defer sessions[i].Close()
		if err := sessions[i].SetDeadline(time.Now().Add(patience)); err != nil {
			return nil, 0, err
		}
	}

	// The answers are all kept, so collecting would only make the server wait.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	answers = make([][]byte, len(requests))
	var taken atomic.Int64
	var group errgroup.Group
	start := time.Now()
	for _, session := range sessions {
		group.Go(func() (err error) {
			responses := bufio.NewReader(session)
			for i := taken.Add(1) - 1; i < int64(len(requests)) && err == nil; i = taken.Add(1) - 1 {
				answers[i], err = exchange(session, responses, requests[i])
			}
			return err
		})
	}
	err = group.Wait()
	return answers, time.Since(start), err
}

func exchange(session io.Writer, responses *bufio.Reader, request []byte) ([]byte, error) {
	if _, err := session.Write(request); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(responses, nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if length := response.ContentLength; response.StatusCode != http.StatusOK || length < 0 || length > int64(rpc.MaxResponse) {
		return nil, fmt.Errorf("the server answered %q, with a length of %d", response.Status, length)
	}
	answer := make([]byte, response.ContentLength)
	_, err = io.ReadFull(response.Body, answer)
	return answer, err
}

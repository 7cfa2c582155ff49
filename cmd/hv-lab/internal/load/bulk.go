package load

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"sync"
)

// BulkBytes is the size of a large download or upload.
const BulkBytes = 100 << 20

type piece [256 << 10]byte

var (
	filler      piece
	sparePieces = sync.Pool{New: func() any { return new(piece) }}
)

func writeFiller(to io.Writer, bytes int) (err error) {
	for ; bytes > 0 && err == nil; bytes -= len(filler) {
		_, err = to.Write(filler[:min(bytes, len(filler))])
	}
	return err
}

// discard reads in larger pieces than io.Discard does.
func discard(from io.Reader) (int64, error) {
	buffer := sparePieces.Get().(*piece)
	defer sparePieces.Put(buffer)
	return io.CopyBuffer(struct{ io.Writer }{io.Discard}, from, buffer[:])
}

// ServeBulk is an upstream that sends BulkBytes for a GET, and expects as many with a PUT, until ctx ends.
func ServeBulk(ctx context.Context, addr string) error {
	server := &http.Server{Addr: addr, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			w.Header().Set("Content-Length", strconv.Itoa(BulkBytes))
			_ = writeFiller(w, BulkBytes) // The client counts what came.
		} else if n, _ := discard(r.Body); n != BulkBytes {
			w.WriteHeader(http.StatusBadRequest)
		}
	})}
	context.AfterFunc(ctx, func() { server.Close() })
	if err := server.ListenAndServe(); ctx.Err() == nil {
		return err
	}
	return nil
}

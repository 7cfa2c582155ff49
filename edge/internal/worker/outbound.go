package worker

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"runtime/debug"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/ipc"
	"github.com/hv-edge/hv-edge/edge/internal/lists"
	"github.com/hv-edge/hv-edge/edge/internal/share"
)

const requestTimeout = 30 * time.Second

// handleOutbound lets the enforcer use other servers without reading a byte of theirs.
func (w *Worker) handleOutbound() {
	Fetch.Handle(w.link, func(d lists.Download) (f Fetched, err error) {
		if f.Fetched = lists.Fetch(w.duty, d); f.Set != nil {
			f.FDs, err = ipc.Seal(f.Set.AppendTo(nil))
			// An idle worker would hold what a long list took for minutes.
			go debug.FreeOSMemory()
		}
		return f, err
	})
	Request.Handle(w.link, w.request)
	OpenBucket.Handle(w.link, func(login share.Login) (ipc.None, error) {
		bucket, err := share.Connect(w.duty, login)
		if err == nil {
			bucket = passSharing{bucket, &w.passes}
		}
		w.bucket.replace(bucket)
		return ipc.None{}, err
	})
	CloseBucket.Handle(w.link, func(ipc.None) { w.bucket.replace(nil) })
	ReadBucket.Handle(w.link, withBucket(w, func(b share.Bucket, _ ipc.None) ([]share.Entry, error) { return b.Read(w.duty) }))
	CheckBucket.Handle(w.link, withBucket(w, func(b share.Bucket, _ ipc.None) (time.Duration, error) { return b.Check(w.duty) }))
	WriteBucket.Handle(w.link, withBucket(w, func(b share.Bucket, e share.Entry) (ipc.None, error) { return ipc.None{}, b.Write(w.duty, e) }))
}

func (w *Worker) request(r HTTPRequest) (answer HTTPAnswer, err error) {
	request, err := http.NewRequestWithContext(w.life, r.Method, r.URL, bytes.NewReader(r.Body))
	var response *http.Response
	if err == nil {
		request.Header.Set("User-Agent", "hv-edge")
		maps.Copy(request.Header, r.Header)
		client := http.Client{Timeout: requestTimeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
		response, err = client.Do(request)
	}
	// The library's wrapper repeats the URL, which can hold a key.
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err
	}
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, MostBody))
	if errors.As(err, new(*http.MaxBytesError)) {
		return answer, fmt.Errorf("the answer is larger than %d MiB", MostBody>>20)
	}
	return HTTPAnswer{response.StatusCode, body}, err
}

// bucketSession holds the one connection through which bans are shared.
type bucketSession struct {
	mu   sync.Mutex
	open share.Bucket
}

func (s *bucketSession) replace(next share.Bucket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open != nil {
		go s.open.Close()
	}
	s.open = next
}

func withBucket[In, Out any](w *Worker, use func(share.Bucket, In) (Out, error)) func(In) (Out, error) {
	return func(in In) (out Out, err error) {
		w.bucket.mu.Lock()
		bucket := w.bucket.open
		w.bucket.mu.Unlock()
		if bucket == nil {
			return out, errors.New("the connection was closed")
		}
		return use(bucket, in)
	}
}

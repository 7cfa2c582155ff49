package socket

import (
	"context"
	"net/url"
	"time"
)

// uploadTimeout lets a busy host write millions of entries to its kernel.
const uploadTimeout = 15 * time.Minute

// Upload sends body, as it is, to a route of the daemon in dir.
func Upload[Out any](ctx context.Context, dir, route string, query url.Values, body []byte) (Out, error) {
	ctx, cancel := context.WithTimeout(ctx, uploadTimeout)
	defer cancel()
	return call[Out](ctx, dir, route+"?"+query.Encode(), body)
}

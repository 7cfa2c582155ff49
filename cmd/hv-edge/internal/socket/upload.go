package socket

import (
	"context"
	"net/url"
)

// Upload sends body, as it is, to a route of the daemon in dir.
func Upload[Out any](ctx context.Context, dir, route string, query url.Values, body []byte) (Out, error) {
	return call[Out](ctx, dir, route+"?"+query.Encode(), body)
}

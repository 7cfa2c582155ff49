package load

import (
	"context"
	"io"
	"log"
	"net/http"
)

// Greeting is what a Hashiverse node answers to GET /.
const Greeting = "Hashiverse!"

// ServeBare answers as a node does, with nothing but net/http, until ctx ends.
// The file holds the certificate and its key.
func ServeBare(ctx context.Context, certificate string) error {
	server := &http.Server{
		Addr:     target.String(),
		ErrorLog: log.New(io.Discard, "", 0),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Access-Control-Allow-Origin", "*")
			w.Header().Set("Content-Type", "text/plain; charset=utf-8")
			_, _ = io.WriteString(w, Greeting)
		}),
	}
	context.AfterFunc(ctx, func() { server.Close() })
	if err := server.ListenAndServeTLS(certificate, certificate); ctx.Err() == nil {
		return err
	}
	return nil
}

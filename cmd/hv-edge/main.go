// Command hv-edge is an edge firewall that feeds a Hashiverse node.
package main

import (
	"io"
	"log"
	"os"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/cli"
)

func main() {
	// Libraries write here at a peer's bidding and without limit, as net/http does for each unknown frame.
	log.SetOutput(io.Discard)
	os.Exit(cli.Main(os.Args[1:], os.Stdout, os.Stderr))
}

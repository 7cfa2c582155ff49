// Command hv-edge is an edge firewall with a built-in Hashiverse node.
package main

import (
	"io"
	"log"
	"os"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/cli"
)

func main() {
	// A peer can make libraries write here without limit, as net/http does for each unknown frame.
	log.SetOutput(io.Discard)
	os.Exit(cli.Main(os.Args[1:], os.Stdout, os.Stderr))
}

// Command hv-edge is an edge firewall that feeds a Hashiverse node.
package main

import (
	"os"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:], os.Stdout, os.Stderr)) }

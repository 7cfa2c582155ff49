// Command benchdriver does the part of "make bench" that needs the node's
// internals: it mines, and it loads any Hashiverse server on the dev network.
// It prints its result as JSON, and is not shipped.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
)

var commands = map[string]func(ctx context.Context, flags *flag.FlagSet, args []string) (any, error){
	"engines": listEngines,
	"mine":    mine,
	"fill":    fill,
	"read":    read,
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "benchdriver:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) == 0 || commands[args[0]] == nil {
		return errors.New("usage: benchdriver engines|mine|fill|read [FLAG...]")
	}
	result, err := commands[args[0]](context.Background(), flag.NewFlagSet(args[0], flag.ExitOnError), args[1:])
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(result)
}

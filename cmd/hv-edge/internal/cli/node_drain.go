package cli

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/node"
)

func (a *app) drainCommand() *cobra.Command {
	var asked daemon.DrainRequest
	command := a.withJSON(&cobra.Command{
		Use:   "drain",
		Short: "Hand every bucket to other servers, before stopping the node for good",
		Long: `Take the node out of the network, and hand every bucket to the servers that keep it
then. Nothing is deleted, and reads are still served. The node stays out until it
restarts, or until --undo. If this command is interrupted, the drain goes on.

It exits 1 if a bucket could not be placed, and says why. Run it again to retry.`,
		Example: "  sudo hv-edge node drain",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			drain, err := socket.Post[node.Drain](command.Context(), a.stateDir, daemon.RouteDrain, asked)
			if err == nil && asked.Undo {
				return a.show(drain, func() { a.printLine("The node is in the network.") })
			}
			bar := progressBar{w: a.errOut, noun: "bucket"}
			for ; err == nil && drain.Started && !drain.Done; bar.show(drain.Placed, drain.Buckets) {
				time.Sleep(200 * time.Millisecond)
				drain, err = socket.Get[node.Drain](command.Context(), a.stateDir, daemon.RouteDrained, nil)
			}
			if bar.end(); err != nil || !drain.Done {
				return cmp.Or(err, errors.New("the drain was undone, or the daemon restarted"))
			}
			if left := drain.Buckets - drain.Placed; left > 0 {
				err = fmt.Errorf("%s could not be placed on all keepers", plural(left, "bucket"))
			}
			return errors.Join(a.show(drain, func() { a.printDrain(drain) }), err)
		},
	})
	command.Flags().BoolVar(&asked.Undo, "undo", false, "end the drain, and rejoin the network")
	return command
}

func (a *app) printDrain(d node.Drain) {
	a.printLine("Placed %s of %s.", commas(d.Placed), plural(d.Buckets, "bucket"))
	if d.Placed > 0 && d.Copies < 3 {
		a.printLine("Some have only %s elsewhere, since no more servers answer.", plural(d.Copies, "copy"))
	}
	if d.Placed == d.Buckets {
		a.printLine("The node can be stopped now.")
		return
	}
	t := newTable("NOT PLACED", ">COPIES ELSEWHERE", "CAUSE")
	for _, u := range d.Unplaced {
		t.add(u.Bucket[:shortID], commas(u.Copies), u.Cause)
	}
	t.write(a.out)
}

package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/node"
)

func (a *app) takedownCommand() *cobra.Command {
	var asked daemon.TakedownRequest
	var list bool
	command := a.withJSON(&cobra.Command{
		Use:   "takedown ID",
		Short: "Remove a post, or all of an author's, from this node for good",
		Long: `Remove a post, or all of an author's, from this node's store, its cache and the
free pages of its file, and refuse them from now on. Other servers keep their copies.

ID is a post's or an author's. Its first 12 digits will do if the node holds it.`,
		Example: `  sudo hv-edge node takedown 0c623353b59b --reason 'court order 17'
  hv-edge node takedown --list
  sudo hv-edge node takedown --undo 0c623353b59b`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if list == (len(args) == 1) || list && asked.Undo {
				return usagef("takedown takes either an ID or --list")
			}
			if list {
				return showResult(a, a.printTakedowns, func(ctx context.Context, _ []string) ([]node.Takedown, error) {
					return socket.Get[[]node.Takedown](ctx, a.stateDir, daemon.RouteTakedowns, nil)
				})(command, args)
			}
			asked.ID = args[0]
			done, err := socket.Await[daemon.TakenDown](command.Context(), a.stateDir, daemon.RouteTakeDown, asked)
			if err != nil {
				return err
			}
			return a.show(done, func() {
				if asked.Undo {
					a.printLine("%s is no longer barred. Other servers may heal its posts back.", done.ID)
				} else {
					a.printLine("%s is barred. Removed %s.", done.ID, plural(done.Removed, "stored copy"))
				}
			})
		},
	})
	command.Flags().StringVar(&asked.Reason, "reason", "", "`text` to keep with the takedown")
	command.Flags().BoolVar(&asked.Undo, "undo", false, "lift the takedown of ID")
	command.Flags().BoolVar(&list, "list", false, "list the takedowns")
	return command
}

func (a *app) printTakedowns(all []node.Takedown) {
	if len(all) == 0 {
		a.printLine("No takedowns.")
		return
	}
	t := newTable("ID", "SINCE", "REASON")
	for _, d := range all {
		t.add(d.ID, d.Time.Local().Format("2006-01-02 15:04"), d.Reason)
	}
	t.write(a.out)
}

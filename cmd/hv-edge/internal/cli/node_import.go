package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/node"
)

type importResult struct {
	node.Imported
	Bundles int `json:"bundles"`
	Damaged int `json:"damaged"`
	// Identity is "imported", "kept" if the node already has another, or "not found".
	Identity  string `json:"identity"`
	Unlocated int64  `json:"unlocated"`
}

// importTarget is a node, in the daemon or opened here.
type importTarget struct {
	add    func(bundle []byte) (node.Imported, error)
	locate func() (left int64, err error)
}

func (a *app) importCommand() *cobra.Command {
	var skipDamaged bool
	command := &cobra.Command{
		Use:   "import DIR",
		Short: "Take a stock server's posts, recent votes and identity",
		Long: `Take the posts from a stock server's --base-path, and its identity unless the node
has one. Stop that server first. DIR is only read, and all of it is checked before
anything is stored. The daemon may be running. Of the votes, those in
the journal of its database are taken.`,
		Example: "  sudo hv-edge node import --network main /var/lib/hashiverse",
		Args:    cobra.ExactArgs(1),
	}
	command.RunE = a.configured(func(command *cobra.Command, settings *config.Config, args []string) error {
		ctx, c := command.Context(), settings.Node
		status, absent := daemon.GetStatus(ctx, a.stateDir)
		if absent == nil && status.Node == nil {
			return errors.New("this daemon guards an upstream, and runs no Hashiverse node")
		} else if absent == nil {
			c.Network = status.Node.Network
		} else if err := a.checkStateOwner(); err != nil {
			return err
		}
		dir, err := node.ReadStockDir(ctx, args[0], c.Network)
		if err == nil && len(dir.Damaged) > 0 && !skipDamaged {
			err = fmt.Errorf("%w\n%s of %s cannot be read as bundles of %s; --skip-damaged takes the rest",
				errors.Join(dir.Damaged[:min(len(dir.Damaged), 5)]...), commas(len(dir.Damaged)), plural(len(dir.Damaged)+len(dir.Bundles), "file"), c.Network)
		}
		if err != nil {
			return fmt.Errorf("nothing imported: %w", err)
		}
		c.StateDir = a.stateDir
		result, err := a.importDir(ctx, dir, c, absent == nil)
		if err != nil {
			return err
		}
		return a.show(result, func() { a.printImport(result) })
	})
	command.Flags().BoolVar(&skipDamaged, "skip-damaged", false, "import the sound bundles even if others are damaged")
	return a.withJSON(a.withConfig(command, "network"))
}

func (a *app) importDir(ctx context.Context, dir node.StockDir, c node.Config, running bool) (result importResult, err error) {
	result = importResult{Bundles: len(dir.Bundles), Damaged: len(dir.Damaged)}
	votes, err := readStockVotes(dir.Bundles)
	if err != nil {
		return result, fmt.Errorf("nothing imported: %w", err)
	}
	if result.Identity, err = a.adoptIdentity(ctx, dir.Identity, c, running); err != nil {
		return result, err
	}
	to := importTarget{
		add: func(bundle []byte) (node.Imported, error) {
			return socket.Await[node.Imported](ctx, a.stateDir, daemon.RouteImport, bundle)
		},
		locate: func() (int64, error) {
			located, err := socket.Await[daemon.Located](ctx, a.stateDir, daemon.RouteLocate, nil)
			return located.Left, err
		},
	}
	if !running {
		c.Address = netip.AddrPortFrom(netip.IPv6Loopback(), 443) // It is never run, so it announces nothing.
		n, openErr := node.Open(c)
		if openErr != nil {
			return result, openErr
		}
		defer func() { err = errors.Join(err, n.Close()) }()
		to = importTarget{n.ImportBundle, func() (int64, error) { return n.Locate(ctx, nil) }}
	}
	bar := progressBar{w: a.errOut, noun: "bundle"}
	defer bar.end()
	for i, path := range dir.Bundles {
		var one node.Imported
		bundle, err := os.ReadFile(path)
		if err = cmp.Or(err, ctx.Err()); err == nil {
			one, err = to.add(append(bundle, votes[filepath.Base(path)]...))
		}
		if err != nil {
			return result, fmt.Errorf("%s: %w\n%s before it came in; running this again is safe", path, err, plural(i, "bundle"))
		}
		result.Added, result.Skipped, result.Evicted = result.Added+one.Added, result.Skipped+one.Skipped, result.Evicted+one.Evicted
		bar.show(i+1, len(dir.Bundles))
	}
	result.Unlocated, err = to.locate()
	return result, err
}

func (a *app) adoptIdentity(ctx context.Context, stock []byte, c node.Config, running bool) (outcome string, err error) {
	if stock == nil {
		return "not found", nil
	}
	var adopted bool
	if running { // The file must be the daemon's user's.
		adopted, err = socket.Post[bool](ctx, a.stateDir, daemon.RouteAdopt, stock)
	} else {
		adopted, err = daemon.Adopt(c, stock)
	}
	if adopted {
		return "imported", err
	}
	return "kept", err
}

func (a *app) printImport(r importResult) {
	a.printLine("Imported %s from %s.", plural(r.Added, "post"), plural(r.Bundles, "bundle"))
	if r.Skipped > 0 {
		a.printLine("Skipped %s: already here, taken down, or over the quota.", plural(r.Skipped, "post"))
	}
	if r.Evicted > 0 {
		a.printLine("The quota evicted %s to make room.", plural(int(r.Evicted), "post"))
	}
	if r.Damaged > 0 {
		a.printLine("Left out %s.", plural(r.Damaged, "damaged file"))
	}
	a.printLine("%s", map[string]string{
		"imported":  "The node has the stock server's identity, so it keeps the same buckets. Never run both at once.",
		"kept":      "The node keeps its own identity, so other servers keep most of these buckets.",
		"not found": "The stock server's identity was not found, so other servers keep most of these buckets.",
	}[r.Identity])
	if r.Unlocated > 0 {
		a.printLine(`%s cannot be handed over until a timeline is named; see "hv-edge node locate --help".`, plural(int(r.Unlocated), "bucket"))
	}
}

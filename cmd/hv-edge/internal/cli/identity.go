package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/hv-edge/hv-edge/node"
)

func (a *app) identityCommand() *cobra.Command {
	return group("identity", "Mine, show, import or export the node's identity",
		a.withJSON(a.withIdentity(a.mineIdentity, &cobra.Command{
			Use:   "mine",
			Short: "Mine an identity on every core, unless there is one",
			Long: `Mine an identity on every core, unless there is one.

Every try has the same small chance, so there is no progress to save or lose:
stop whenever you like, and the expected wait is the same when you start again.
A daemon that is mining in the same state directory uses the result.`,
			Example: "  hv-edge identity mine --network main",
			Args:    cobra.NoArgs,
		})),
		a.withJSON(a.withIdentity(a.showIdentity, &cobra.Command{
			Use:     "show",
			Short:   "Check the identity, and print its public parts",
			Example: "  hv-edge identity show --network main",
			Args:    cobra.NoArgs,
		})),
		a.withJSON(a.withIdentity(a.importIdentity, &cobra.Command{
			Use:   "import [FILE]",
			Short: "Import an identity from a file or standard input",
			Long: `Import an identity in the stock Hashiverse server's 209-byte form, and check its
proof of work against the network. An identity that is already there is never replaced.`,
			Example: "  hv-edge identity import --network main identity.bin",
			Args:    cobra.MaximumNArgs(1),
		})),
		a.withIdentity(a.exportIdentity, &cobra.Command{
			Use:   "export [FILE]",
			Short: "Write the identity, private key included, to a new file or standard output",
			Example: `  hv-edge identity export --network main identity.bin
  hv-edge identity export --network main | ssh HOST hv-edge identity import --network main`,
			Args: cobra.MaximumNArgs(1),
		}),
	)
}

// identityCall is one run of an identity command.
type identityCall struct {
	*cobra.Command
	network node.Network
	file    node.IdentityFile
	// operand is the file named on the command line, or "" for a standard stream.
	operand string
}

func (a *app) withIdentity(run func(identityCall) error, command *cobra.Command) *cobra.Command {
	command.RunE = a.configured(func(command *cobra.Command, settings *config.Config, args []string) (err error) {
		call := identityCall{Command: command, network: settings.Node.Network}
		if call.file, err = (node.Config{Network: call.network, StateDir: a.stateDir}).IdentityFile(); err != nil {
			return err
		}
		if len(args) == 1 && args[0] != "-" {
			call.operand = args[0]
		}
		return run(call)
	})
	return a.withConfig(command, "network")
}

// explain says how to make an identity if it is missing.
func (c identityCall) explain(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf(`no identity for %s at %s: "hv-edge identity mine --network %[1]s" makes one`, c.network, c.file.Path())
	}
	return err
}

func (a *app) showIdentity(c identityCall) error {
	own, err := c.file.Load()
	if err != nil {
		return c.explain(err)
	}
	return a.printIdentity(c, own)
}

func (a *app) printIdentity(c identityCall, own node.Identity) error {
	result := struct {
		node.Identity
		Network node.Network `json:"network"`
		File    string       `json:"file"`
	}{own, c.network, c.file.Path()}
	return a.show(result, func() {
		t := newTable("", "")
		t.add("ID", own.ID)
		t.add("Public key", own.PublicKey)
		t.add("Work", fmt.Sprintf("%d bits; %s needs %d", own.Bits, c.network, c.file.Bits()))
		t.add("Created", own.Created.Format(time.RFC3339))
		t.add("File", result.File)
		t.write(a.out)
	})
}

func (a *app) importIdentity(c identityCall) error {
	if err := a.checkStateOwner(); err != nil {
		return err
	}
	source := c.InOrStdin()
	if c.operand != "" {
		file, err := os.Open(c.operand)
		if err != nil {
			return err
		}
		defer file.Close()
		source = file
	}
	if isTerminal(source) {
		return usagef("an identity is binary: name its file, or pipe it in")
	}
	own, err := c.file.Import(source)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s holds another identity: to replace it, stop the daemon and move that file away", c.file.Path())
	}
	if err != nil {
		return fmt.Errorf("nothing imported for %s: %w", c.network, err)
	}
	return a.printIdentity(c, own)
}

func (a *app) exportIdentity(c identityCall) error {
	stock, err := c.file.Export()
	if err != nil {
		return c.explain(err)
	}
	if c.operand == "" {
		return writeSecret(os.Stdout, stock)
	}
	file, err := os.OpenFile(c.operand, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(writeSecret(file, stock), file.Close()); err != nil {
		return errors.Join(err, os.Remove(c.operand))
	}
	a.printLine("Wrote %s. It holds the private key, unencrypted.", c.operand)
	return nil
}

// writeSecret makes a regular file private first, since a shell may have created it.
func writeSecret(file *os.File, secret []byte) error {
	if isTerminal(file) {
		return usagef("an identity is binary and secret: name a file, or pipe it somewhere")
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.Mode().IsRegular() && info.Mode().Perm() != 0o600 {
		if err := file.Chmod(0o600); err != nil {
			return fmt.Errorf("making the output private: %w", err)
		}
	}
	_, err = file.Write(secret)
	return err
}

// checkStateOwner keeps root from leaving a private file that the daemon's user cannot read.
func (a *app) checkStateOwner() error {
	var dir syscall.Stat_t
	if syscall.Stat(a.stateDir, &dir) == nil && dir.Uid != 0 && os.Geteuid() == 0 {
		return fmt.Errorf(`%s belongs to user %d, who could not read root's file: run this with "sudo -u '#%[2]d'"`, a.stateDir, dir.Uid)
	}
	return nil
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

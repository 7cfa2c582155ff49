package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/hv-edge/hv-edge/node/client"
)

const maxPhrase = 4096

type whoami struct {
	ClientID string `json:"client_id"`
}

func (a *app) whoamiCommand() *cobra.Command {
	return a.asClient(&cobra.Command{
		Use:     "whoami",
		Short:   "Print the user's id, making a key if there is none",
		Example: "  hv-edge client whoami",
		Args:    cobra.NoArgs,
	}, func(_ context.Context, c *client.Client, _ []netip.AddrPort) error {
		id, err := c.ID()
		if err != nil {
			return err
		}
		return a.show(whoami{id}, func() { a.printLine("%s", id) })
	})
}

func (a *app) loginCommand() *cobra.Command {
	var phrase string
	var replace bool
	command := a.asClient(&cobra.Command{
		Use:   "login",
		Short: "Become the user of a stock client's key phrase",
		Long: `Become the user of a stock client's key phrase, which is asked for, or read from
standard input. Every character counts, but a byte order mark and a last line break.
Any phrase gives some user, so compare the id with the one that the stock client shows.`,
		Example: "  hv-edge client login",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return usagef("other users can see a command line: give the phrase on standard input")
			}
			return nil
		},
		PreRunE: func(command *cobra.Command, _ []string) (err error) {
			phrase, err = a.readPhrase(command.InOrStdin())
			return err
		},
	}, func(_ context.Context, c *client.Client, _ []netip.AddrPort) error {
		id, err := c.LogIn(phrase, replace)
		if errors.Is(err, client.ErrHasKey) {
			return fmt.Errorf("%w\n--replace moves it into a folder named after that id", err)
		}
		if err != nil {
			return err
		}
		return a.show(whoami{id}, func() { a.printLine("Logged in as %s", id) })
	})
	command.Flags().BoolVar(&replace, "replace", false, "set aside the key of the present user")
	return command
}

func (a *app) readPhrase(stdin io.Reader) (_ string, err error) {
	var typed []byte
	if file, ok := stdin.(*os.File); ok && isTerminal(file) {
		fmt.Fprint(a.errOut, "Key phrase: ")
		typed, err = term.ReadPassword(int(file.Fd()))
		fmt.Fprintln(a.errOut)
	} else {
		typed, err = io.ReadAll(io.LimitReader(stdin, maxPhrase+1))
	}
	phrase := strings.TrimSuffix(strings.TrimSuffix(strings.TrimPrefix(string(typed), "\ufeff"), "\n"), "\r")
	if err == nil && (phrase == "" || len(typed) > maxPhrase || !utf8.ValidString(phrase)) {
		err = usagef("the key phrase must be 1 to %d bytes of UTF-8", maxPhrase)
	}
	return phrase, err
}

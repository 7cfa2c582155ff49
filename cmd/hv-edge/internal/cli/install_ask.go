package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/install"
)

// choices are the flags that go into a new configuration.
type choices struct {
	install.Settings
	yes bool
}

var choiceFlags = []string{"listen", "network", "upstream", "accept-terms", "domain", "email"}

func (c *choices) addFlags(command *cobra.Command) {
	flags := command.Flags()
	flags.StringSliceVar(&c.Listen, "listen", []string{":443"}, "`address` to serve on, repeatable")
	flags.StringVar(&c.Network, "network", "", "network `name`: main joins the public Hashiverse network, and dev contacts no one")
	flags.StringVar(&c.Upstream, "upstream", "", "`URL` of a server to guard instead of the node")
	flags.BoolVar(&c.AgreeTerms, "accept-terms", false, "agree to Let's Encrypt's terms, and get certificates; =false declines")
	flags.StringSliceVar(&c.Names, "domain", []string{"public"}, "`name` or address to certify, repeatable; public is this host's address")
	flags.StringVar(&c.Email, "email", "", "contact `address` for the certificate authority")
	flags.BoolVarP(&c.yes, "yes", "y", false, "answer yes to each question that no other flag answers")
}

// askQuestions answers the two questions: by flag, else by asking, else with no.
func (a *app) askQuestions(command *cobra.Command, c *choices, mayAsk bool) error {
	answers := bufio.NewScanner(command.InOrStdin())
	ask := func(question, flags string) (bool, error) {
		if c.yes || !mayAsk {
			return c.yes, nil
		}
		return a.confirm(command.Context(), answers, question, flags)
	}
	if c.Network == "" && c.Upstream == "" {
		join, err := ask("Join the public Hashiverse network? This host will announce its address,\nand store and serve other people's posts.", "--network main or --network dev")
		if err != nil {
			return err
		}
		if join {
			c.Network = "main"
		}
	}
	c.Network = cmp.Or(c.Network, "dev")
	if command.Flags().Changed("accept-terms") {
		return nil
	}
	var err error
	c.AgreeTerms, err = ask("Get a certificate from Let's Encrypt, and agree to its terms?\n"+config.LetsEncryptTerms, "--accept-terms or --accept-terms=false")
	return err
}

func (a *app) confirm(ctx context.Context, answers *bufio.Scanner, question, flags string) (bool, error) {
	for {
		fmt.Fprintf(a.out, "%s [y/N] ", question)
		a.out.Flush()
		// A read cannot be interrupted, and Ctrl-C must not wait for it.
		answered := make(chan bool, 1)
		go func() { answered <- answers.Scan() }()
		select {
		case <-ctx.Done():
			a.printLine("")
			return false, errors.New("interrupted; nothing was changed")
		case ok := <-answered:
			if a.printLine(""); !ok {
				return false, usagef("no answer, so nothing was changed: in a script, give %s", flags)
			}
		}
		switch strings.ToLower(strings.TrimSpace(answers.Text())) {
		case "y", "yes":
			return true, nil
		case "", "n", "no":
			return false, nil
		}
	}
}

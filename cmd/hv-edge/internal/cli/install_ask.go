package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/host"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/install"
)

// choices are the flags that go into a new configuration.
type choices struct {
	install.Settings
	yes, guard, servicesOnly bool
	// found are the other servers on this host.
	found []host.Service
}

var choiceFlags = []string{"listen", "listen-http", "network", "upstream", "accept-terms", "domain", "email", "services", "services-only"}

func (c *choices) addFlags(command *cobra.Command) {
	flags := command.Flags()
	flags.StringSliceVar(&c.Listen, "listen", []string{":443"}, "`address` to serve on, repeatable")
	flags.StringSliceVar(&c.ListenHTTP, "listen-http", nil, "`address` that redirects plain HTTP to HTTPS, such as :80; repeatable")
	flags.StringVar(&c.Network, "network", "", "network `name`: main joins the public Hashiverse network, and dev contacts no one")
	flags.StringVar(&c.Upstream, "upstream", "", "`URL` of a server to guard instead of the node")
	flags.BoolVar(&c.AgreeTerms, "accept-terms", false, "agree to Let's Encrypt's terms, and get certificates; =false declines")
	flags.StringSliceVar(&c.Names, "domain", []string{"public"}, "`name` or address to certify, repeatable; public is this host's address")
	flags.StringVar(&c.Email, "email", "", "contact `address` for the certificate authority")
	flags.BoolVar(&c.guard, "services", false, "guard the other servers found on this host, such as sshd; =false declines")
	flags.BoolVar(&c.servicesOnly, "services-only", false, "guard those and nothing else: no listener and no node")
	flags.BoolVarP(&c.yes, "yes", "y", false, "answer yes to each question that no other flag answers")
}

// findServices runs before the settings are first checked.
func (c *choices) findServices(root string, listening []host.Listener) error {
	if c.servicesOnly {
		c.Listen, c.ListenHTTP = []string{}, nil
	}
	c.found = host.Services(root, listening, func(port uint16) bool {
		return slices.ContainsFunc(slices.Concat(c.Listen, c.ListenHTTP), func(addr string) bool { return strings.HasSuffix(addr, fmt.Sprint(":", port)) })
	})
	if c.servicesOnly && len(c.found) == 0 {
		return usagef("--services-only found no server to guard: write the [[service]] tables in %s, and install again", config.DefaultPath)
	}
	if c.guard || c.servicesOnly {
		c.guardFound()
	}
	return nil
}

func (c *choices) guardFound() {
	for _, s := range c.found {
		c.Services = append(c.Services, s.Keys())
	}
}

// askQuestions answers the questions: by flag, else by asking, else with no.
func (a *app) askQuestions(command *cobra.Command, c *choices, mayAsk bool) error {
	answers, asked := bufio.NewScanner(command.InOrStdin()), false
	ask := func(question, flags string) (bool, error) {
		if c.yes || !mayAsk {
			return c.yes, nil
		}
		asked = true
		return a.confirm(command.Context(), answers, question, flags)
	}
	if c.servicesOnly {
		c.Network = "dev"
		return nil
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
	var err error
	if !command.Flags().Changed("accept-terms") {
		c.AgreeTerms, err = ask("Get a certificate from Let's Encrypt, and agree to its terms?\n"+config.LetsEncryptTerms, "--accept-terms or --accept-terms=false")
	}
	// A script that answers only the questions above, by flag or on its input, must go on working.
	if err != nil || len(c.found) == 0 || command.Flags().Changed("services") || !asked && !c.yes {
		return err
	}
	guard, err := ask("Also guard "+c.describeFound()+"?\nFloods and failed logins then earn bans, and every ban covers those ports.", "")
	if guard {
		c.guardFound()
	}
	return err
}

func (c *choices) describeFound() string {
	var servers []string
	for _, s := range c.found {
		servers = append(servers, fmt.Sprintf("%s (port %s)", s.Name, joinOr(s.Ports, "")))
	}
	return joinOr(servers, "")
}

// confirm takes the end of the input for a no, unless there are flags that must answer instead.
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
			if a.printLine(""); !ok && flags != "" {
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

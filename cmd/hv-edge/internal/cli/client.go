package cli

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/node/client"
)

func (a *app) clientCommand() *cobra.Command {
	return group("client", "Ping, post, read and react as a Hashiverse client", a.pingCommand(), a.postCommand(), a.readCommand(), a.replyCommand(),
		a.feedbackCommand(), a.followCommand(), a.unfollowCommand(), a.feedCommand(), a.trendingCommand(), a.whoamiCommand(), a.loginCommand())
}

// healTime is how long a command keeps running, after its output, to copy posts to servers that lack them.
const healTime = time.Minute

// asClient gives a command the flags and the client that they all need.
func (a *app) asClient(command *cobra.Command, run func(ctx context.Context, c *client.Client, servers []netip.AddrPort) error) *cobra.Command {
	http3 := command.Flags().Bool("http3", false, "use HTTP/3 with the servers that speak it")
	command.RunE = a.configured(func(command *cobra.Command, settings *config.Config, _ []string) (err error) {
		servers, seeds := settings.Node.Bootstrap, settings.Seeds()
		switch pinging := command.Name() == "ping"; {
		case seeds == nil, pinging && !command.Flags().Changed("network"):
			servers = entryPoints(settings)
		case pinging:
			if servers, err = seeds(command.Context()); err != nil {
				return err
			}
		}
		c, err := client.New(client.Config{Network: settings.Node.Network, Bootstrap: servers, Seeds: seeds, StateDir: a.stateDir, HTTP3: *http3, Ranking: settings.Node.Ranking})
		if err != nil {
			return err
		}
		err = errors.Join(run(command.Context(), c, servers), a.out.Flush())
		ctx, cancel := context.WithTimeout(command.Context(), healTime)
		defer cancel()
		_ = c.Wait(ctx) // the next reader heals what is left
		return errors.Join(err, c.Close())
	})
	return a.withJSON(a.withConfig(command, "bootstrap", "network"))
}

type pingResult struct {
	Server    netip.AddrPort `json:"server"`
	ID        string         `json:"id"`
	Address   string         `json:"address"`
	Version   string         `json:"version"`
	Protocol  string         `json:"protocol"`
	RTTMillis float64        `json:"rtt_ms"`
}

func (a *app) pingCommand() *cobra.Command {
	return a.asClient(&cobra.Command{
		Use:   "ping",
		Short: "Ping each bootstrap server, or else this host's own node",
		Example: `  hv-edge client ping
  hv-edge client ping --network main    # the public seeds
  hv-edge client ping --bootstrap 192.0.2.1:443`,
		Args: cobra.NoArgs,
	}, func(ctx context.Context, c *client.Client, servers []netip.AddrPort) error {
		if len(servers) == 0 {
			return errors.New("no server to ping: name one with --bootstrap")
		}
		results := []pingResult{}
		var failures []error
		for _, server := range servers {
			pong, err := c.Ping(ctx, server)
			if err != nil {
				failures = append(failures, err)
				continue
			}
			results = append(results, pingResult{server, pong.ID, pong.Address, pong.Version, pong.Protocol, float64(pong.RTT) / float64(time.Millisecond)})
		}
		return errors.Join(append(failures, a.show(results, func() {
			for _, r := range results {
				a.printLine("Pong from %v in %.2f ms: %s, id %s", r.Server, r.RTTMillis, r.Version, r.ID)
			}
		}))...)
	})
}

// entryPoints returns the bootstrap servers, or else this host's first listener.
func entryPoints(settings *config.Config) []netip.AddrPort {
	if len(settings.Node.Bootstrap) > 0 || len(settings.Edge.Listen) == 0 {
		return settings.Node.Bootstrap
	}
	own := settings.Edge.Listen[0]
	if own.Addr().IsUnspecified() {
		own = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), own.Port())
	}
	return []netip.AddrPort{own}
}

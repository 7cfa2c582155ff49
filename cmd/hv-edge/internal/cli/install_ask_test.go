package cli

import (
	"bufio"
	"io"
	"net/netip"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/host"
)

func TestInstallOffersTheServersThatItFinds(t *testing.T) {
	listening := []host.Listener{
		{Addr: netip.MustParseAddrPort("[::]:22"), Protocol: "TCP", Program: "sshd"},
		{Addr: netip.MustParseAddrPort("[::]:80"), Protocol: "TCP", Program: "nginx"},
	}
	for _, c := range []struct {
		flags, typed        string
		services, listeners int
	}{
		// Scripts from before there were services.
		{"", "n\ny\n", 0, 1}, {"--network dev --accept-terms=false", "y\n", 0, 1},
		{"", "n\nn\ny\n", 2, 1}, {"", "n\nn\nn\n", 0, 1}, {"--yes", "", 2, 1}, {"--yes --listen-http :80", "", 1, 2},
		{"--services", "n\nn\n", 2, 1}, {"--yes --services=false", "", 0, 1}, {"--services-only", "", 2, 0},
	} {
		var chosen choices
		command := &cobra.Command{}
		chosen.addFlags(command)
		command.SetIn(strings.NewReader(c.typed))
		command.SetContext(t.Context())
		err := command.ParseFlags(strings.Fields(c.flags))
		if chosen.KeepOpen = []uint16{22}; err == nil {
			err = chosen.findServices(t.TempDir(), listening)
		}
		if err == nil {
			err = (&app{out: bufio.NewWriter(io.Discard)}).askQuestions(command, &chosen, true)
		}
		settings, loadErr := chosen.Load()
		if err != nil || loadErr != nil || len(settings.Edge.Services) != c.services || len(settings.Listeners()) != c.listeners {
			t.Errorf("%+v: %v, %v\n%s", c, err, loadErr, chosen.TOML())
		}
	}
}

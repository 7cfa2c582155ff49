package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/edge"
	"github.com/hv-edge/hv-edge/kernel"
)

var (
	backend  = kind[[]kernel.Layer]{parse: parseBackend, show: showBackend}
	upstream = kind[*url.URL]{
		parse: func(l literal) (*url.URL, error) {
			if l.text == "" {
				return nil, nil
			}
			return edge.ParseUpstream(strings.TrimSpace(l.text))
		},
		show: func(u *url.URL) string { return quote(cmp.Or(u, new(url.URL)).String()) },
	}
	setName = kind[string]{
		parse: func(l literal) (string, error) {
			if l.text == "" || len(l.text) > 31 || strings.HasPrefix(l.text, "hv_edge_") {
				return "", fmt.Errorf("%.40q is not the name of another program's ipset, which has 1 to 31 bytes", l.text)
			}
			return l.text, nil
		},
		show: quote,
	}
	announced      = optionalEndpoint(units.ParsePeer)
	metricsAddress = optionalEndpoint(units.ParseEndpoint)
)

func parseBackend(l literal) ([]kernel.Layer, error) {
	layers := []kernel.Layer{}
	switch strings.ToLower(strings.TrimSpace(l.text)) {
	case "auto":
		return nil, nil
	case "none":
		return layers, nil
	}
	for name := range strings.SplitSeq(l.text, ",") {
		layer, err := choice(kernel.XDP, kernel.Nftables, kernel.Ipset).parse(literal{text: name})
		if err != nil {
			return nil, fmt.Errorf("%w; or say auto or none", err)
		}
		if !slices.Contains(layers, layer) {
			layers = append(layers, layer)
		}
	}
	return layers, nil
}

func showBackend(layers []kernel.Layer) string {
	if layers == nil {
		return quote("auto")
	}
	if len(layers) == 0 {
		return quote("none")
	}
	names := make([]string, len(layers))
	for i, layer := range layers {
		names[i] = string(layer)
	}
	return quote(strings.Join(names, ","))
}

func optionalEndpoint(parse func(string) (netip.AddrPort, error)) kind[netip.AddrPort] {
	return kind[netip.AddrPort]{
		parse: func(l literal) (netip.AddrPort, error) {
			if l.text == "" {
				return netip.AddrPort{}, nil
			}
			return parse(l.text)
		},
		show: func(addr netip.AddrPort) string { return quote(string(addr.AppendTo(nil))) },
	}
}

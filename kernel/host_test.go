package kernel

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
)

func TestHostAddresses(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.must(r.host.Do(func() error {
		return netlink.RouteAdd(&netlink.Route{Table: 100, Dst: netipx.PrefixIPNet(everyone[0]), MultiPath: []*netlink.NexthopInfo{
			{Gw: addr("192.0.2.3").AsSlice()}, {Gw: addr("192.0.2.4").AsSlice()},
		}})
	}))
	var got []HostAddress
	var err error
	r.asService(nil, func() { got, err = HostAddresses() })
	r.must(err)
	got = slices.DeleteFunc(got, func(h HostAddress) bool { return h.Addr.IsLinkLocalUnicast() })
	want := []HostAddress{
		{addr("127.0.0.1"), false, "lo"},
		{addr("192.0.2.1"), false, "eth0"},
		{addr("192.0.2.2"), true, "eth0"},
		{addr("192.0.2.3"), true, "eth0"},
		{addr("192.0.2.4"), true, "eth0"},
		{addr("::1"), false, "lo"},
		{addr("2001:db8::1"), false, "eth0"},
		{addr("2001:db8::2"), true, "eth0"},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

func TestWatchHost(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	seen := make(chan []HostAddress, 1000)
	r.background(func(ctx context.Context) {
		err := r.host.Do(func() error {
			WatchHost(ctx, func() {
				found, _ := HostAddresses() // a failure shows as a missing address
				seen <- found
			})
			return nil
		})
		if err != nil {
			t.Error(err)
		}
	})
	awaitAddress := func(want HostAddress) {
		t.Helper()
		for timeout := time.After(patience); ; {
			select {
			case found := <-seen:
				if slices.Contains(found, want) {
					return
				}
			case <-timeout:
				t.Fatalf("never told of %v", want)
			}
		}
	}
	awaitAddress(HostAddress{addr("192.0.2.1"), false, "eth0"})
	r.must(r.host.AddAddrs("eth0", prefix("192.0.2.9/24")))
	awaitAddress(HostAddress{addr("192.0.2.9"), false, "eth0"})
	r.must(r.host.AddRoute(prefix("fd00::/8"), addr("2001:db8::9")))
	awaitAddress(HostAddress{addr("2001:db8::9"), true, "eth0"})
}

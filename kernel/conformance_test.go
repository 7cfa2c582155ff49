package kernel

import (
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/internal/layer"
	"github.com/hv-edge/hv-edge/kernel/nettest"
)

func TestBanAndUnban(t *testing.T) {
	eachLayer(t, func(r *rig) {
		r.open()
		r.expect(passed, abusers)
		r.ban(abusers.lasting(time.Hour))
		r.expect(dropped, abusers)
		r.expect(passed, neighbours)
		r.unban(abusers)
		r.expect(passed, abusers)
		r.unban(slices.Concat(abusers, subnets)) // neither is banned
		r.expectNoRepair()
		if s := r.status(); s.DroppedPackets != 4 || s.DroppedBytes < 4*40 || s.Entries != 0 {
			r.Errorf("status = %+v, want 4 packets dropped and no entry", s)
		}
	})
}

func TestHastenedBanDropsUntilTheUpdateSaysOtherwise(t *testing.T) {
	t.Parallel()
	r := newRig(t, XDP)
	r.open(neighbours.forever()...)
	for _, ban := range abusers.forever() {
		r.fw.Hasten(ban)
	}
	for _, standing := range neighbours {
		r.fw.Hasten(Entry{Prefix: standing, Expires: time.Now()})
	}
	r.expect(dropped, slices.Concat(abusers, neighbours))
	r.must(r.fw.Update(nil, abusers))
	r.expect(passed, abusers)
}

func TestOverlappingBans(t *testing.T) {
	eachLayer(t, func(r *rig) {
		r.open()
		for _, order := range [][2]group{{abusers, subnets}, {subnets, abusers}} {
			r.ban(order[0].lasting(time.Hour))
			r.ban(order[1].lasting(time.Hour))
			r.expect(dropped, slices.Concat(abusers, neighbours))
			r.expect(passed, strangers)

			r.unban(abusers)
			r.expect(dropped, abusers)
			r.ban(abusers.lasting(time.Hour))
			r.unban(subnets)
			r.expect(dropped, abusers)
			r.expect(passed, neighbours)
			r.unban(abusers)
			r.expect(passed, abusers)
		}
		r.expectNoRepair()
	})
}

func TestOverlappingBansExpireApart(t *testing.T) {
	eachLayer(t, func(r *rig) {
		r.open()
		soon := time.Now().Add(500 * time.Millisecond)
		wider := group{prefix("198.51.0.0/16"), prefix("2001:db8:bad::/48")}
		r.ban(slices.Concat(wider.until(soon), subnets.lasting(time.Hour), abusers.until(soon)))
		r.awaitChange(passed, strangers, soon)
		r.expect(dropped, abusers)
	})
}

func TestEveryPrefixLength(t *testing.T) {
	eachLayer(t, func(r *rig) {
		var nested group
		for _, f := range families {
			for bits := range f.abuser.BitLen() + 1 {
				nested = append(nested, netip.PrefixFrom(f.abuser, bits).Masked())
			}
		}
		r.open(nested.forever()...)
		if held := r.held(); len(held) != len(nested) {
			r.Errorf("the kernel holds %d bans, want %d", len(held), len(nested))
		}
		// Widest first, each time probing the half that only that prefix covered.
		for _, p := range nested {
			source := familyOf(p.Addr()).abuser.AsSlice()
			if !p.IsSingleIP() {
				source[p.Bits()/8] ^= 0x80 >> (p.Bits() % 8)
			}
			from, _ := netip.AddrFromSlice(source)
			if from.IsMulticast() {
				r.unban(group{p})
				continue
			}
			r.expect(dropped, group{single(from)}, udp(guardedPort))
			r.unban(group{p})
			r.expect(passed, group{single(from)}, udp(guardedPort))
		}
		r.expectNoRepair()
	})
}

func TestNewExpiryReplacesOld(t *testing.T) {
	eachLayer(t, func(r *rig) {
		r.open()
		soon := time.Now().Add(500 * time.Millisecond)
		r.ban(slices.Concat(abusers.until(soon), strangers.until(soon), neighbours.forever()))
		r.ban(slices.Concat(abusers.lasting(time.Hour), strangers.forever()))
		later := soon.Add(time.Second)
		r.ban(neighbours.until(later))
		r.awaitChange(passed, neighbours, later)
		r.expect(dropped, slices.Concat(abusers, strangers))

		r.ban(abusers.lasting(-time.Second))
		r.expect(passed, abusers)
		r.expectNoRepair()
	})
}

func TestLongAndPermanentBans(t *testing.T) {
	eachLayer(t, func(r *rig) {
		r.open()
		farOff := time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)
		r.ban(slices.Concat(abusers.lasting(40*day), neighbours.forever(), strangers.until(farOff)))
		r.expect(dropped, slices.Concat(abusers, neighbours, strangers))
		want := 40 * day
		if r.layer() == Ipset {
			want = 2_147_483 * time.Second // see TestIpsetRenewsLongBans
		}
		held := r.held()
		for i := range families {
			if left := time.Until(held[abusers[i]]); (left - want).Abs() > time.Minute {
				r.Errorf("%v has %v left, want %v", abusers[i], left, want)
			}
			if expires, ok := held[neighbours[i]]; !ok || !expires.IsZero() {
				r.Errorf("%v: held = %v until %v, want permanent", neighbours[i], ok, expires)
			}
		}
		r.expectNoRepair()
	})
}

// A remainder rounded down to zero would mean "permanent" to the kernel.
func TestSubSecondRemainder(t *testing.T) {
	eachLayer(t, func(r *rig) {
		r.open()
		soon := time.Now().Add(400 * time.Millisecond)
		r.ban(abusers.until(soon))
		// Straight to the backend, as if the time had run out on the way there.
		for _, p := range neighbours {
			r.must(r.fw.active[0].backend.Put([]Entry{{Prefix: p, Expires: time.Now().Add(300 * time.Microsecond)}}))
		}
		r.awaitChange(passed, abusers, soon)
		r.awaitChange(passed, neighbours, time.Time{})
		r.expectNoRepair()
	})
}

func TestAllowListWins(t *testing.T) {
	eachLayer(t, func(r *rig) {
		r.open(slices.Concat(abusers.forever(), everyone.forever())...)
		r.allow(subnets.forever()) // over a narrower ban and a wider one
		r.expect(passed, slices.Concat(abusers, neighbours))
		r.expect(dropped, strangers)
		r.allow(everyone.forever())
		r.expect(passed, strangers)

		soon := time.Now().Add(time.Second)
		r.allow(slices.Concat(neighbours.forever(), strangers.until(soon)))
		r.expect(passed, neighbours)
		r.expect(dropped, abusers)
		r.awaitChange(dropped, strangers, soon)
		r.expectNoRepair()
	})
}

func TestPortScope(t *testing.T) {
	eachLayer(t, func(r *rig) {
		for port := range uint16(40) {
			r.options.Scope.Ports = append(r.options.Scope.Ports, 9000+2*port)
		}
		r.open(abusers.forever()...)
		r.expect(dropped, abusers, tcp(guardedPort), udp(guardedPort).fragmented(), tcp(9078), udp(9078))
		r.expect(passed, abusers, tcp(sshPort), udp(9077), udp(otherPort).fragmented(), withPort("experimental", 253, guardedPort))
		r.expect(passed, abusers, tcp(guardedPort).reply(), udp(guardedPort).reply())
		r.expect(passed, abusers[:1], icmp(unix.IPPROTO_ICMP, 8, 0))
		r.expect(passed, abusers[1:], icmp(unix.IPPROTO_ICMPV6, 128, 0))
	})
}

func TestHostScope(t *testing.T) {
	eachLayer(t, func(r *rig) {
		r.options.Scope = Scope{WholeHost: true, KeepOpen: []uint16{sshPort}}
		r.open(abusers.forever()...)
		r.expect(dropped, abusers, tcp(guardedPort), udp(otherPort), udp(otherPort).fragmented(), withPort("experimental", 253, sshPort))
		r.expect(passed, abusers, tcp(sshPort), udp(sshPort), udp(sshPort).fragmented())
		r.expect(passed, neighbours, tcp(guardedPort), udp(otherPort).fragmented())

		const v4, v6 = unix.IPPROTO_ICMP, unix.IPPROTO_ICMPV6
		r.expect(dropped, abusers[:1], icmp(v4, 8, 0), icmp(v4, 3, 3))
		r.expect(passed, abusers[:1], icmp(v4, 3, 4))
		r.expect(dropped, abusers[1:], icmp(v6, 128, 0), icmp(v6, 1, 4))
		for _, kind := range layer.EssentialICMPv6() {
			r.expect(passed, abusers[1:], icmp(v6, kind, 0))
		}
		r.expectNoRepair()
	})
}

// With everyone banned, gateway included, loopback and a kept-open port still
// carry real connections. The latter needs ARP and neighbour discovery.
func TestNoLockOut(t *testing.T) {
	eachLayer(t, func(r *rig) {
		r.options.Scope = Scope{WholeHost: true, KeepOpen: []uint16{sshPort}}
		r.open(everyone.forever()...)
		r.must(r.fw.SetAllowed(nil))
		connect := func(from *nettest.Namespace, to netip.Addr, port uint16) {
			target := netip.AddrPortFrom(to, port).String()
			r.must(r.host.Do(func() error {
				listener, err := net.Listen("tcp", target)
				r.must(err)
				defer listener.Close()
				return from.Do(func() error {
					conn, err := net.DialTimeout("tcp", target, patience)
					r.must(err)
					return conn.Close()
				})
			}))
		}
		connect(r.host, addr("127.0.0.1"), guardedPort)
		connect(r.host, addr("::1"), guardedPort)
		for _, f := range families {
			connect(r.host, f.host.Addr(), guardedPort)
			connect(r.outside, f.host.Addr(), sshPort)
		}
	})
}

func TestForwardedTraffic(t *testing.T) {
	eachLayer(t, func(r *rig) {
		guest := nettest.TempNamespace(r)
		r.must(nettest.Join(
			nettest.End{Namespace: r.host, Name: "guest0", Addrs: role(func(f family) netip.Prefix { return f.router })},
			nettest.End{Namespace: guest, Name: "eth0", Addrs: role(func(f family) netip.Prefix { return f.guest })},
		))
		r.must(errors.Join(r.host.Sysctl("ipv4/ip_forward", "1"), r.host.Sysctl("ipv6/conf/all/forwarding", "1")))
		r.open(abusers.forever()...)
		for _, f := range families {
			r.must(errors.Join(r.outside.AddRoute(f.guest.Masked(), f.host.Addr()), guest.AddRoute(f.everyone, f.router.Addr())))
			reaches := func(from netip.Addr, port uint16) bool { return r.arrives(from, udp(port), guest, f.guest.Addr()) }
			if got := []bool{reaches(f.abuser, guardedPort), reaches(f.abuser, otherPort), reaches(f.neighbour, guardedPort)}; !slices.Equal(got, []bool{false, true, true}) {
				r.Errorf("%v: abuser, abuser on another port, neighbour forwarded = %v", f.guest, got)
			}
		}
	})
}

func TestDroppedAheadOfConnectionTracking(t *testing.T) {
	eachLayer(t, func(r *rig) {
		r.exec("nft", `table inet theirs { chain early { type filter hook prerouting priority -250; udp dport 443 counter; ct state new; }; }`)
		r.open(abusers.forever()...)
		r.expect(dropped, abusers, udp(guardedPort))
		if out := r.exec("nft", "list table inet theirs"); !strings.Contains(out, "packets 2 ") {
			r.Errorf("want only the gateway's 2 packets to get as far as\n%s", out)
		}
	})
}

func TestFullTable(t *testing.T) {
	eachLayer(t, func(r *rig) {
		r.options.Capacity = 4
		r.open(slices.Concat(abusers.forever(), neighbours.forever())...)
		r.ban(abusers.lasting(time.Hour)) // a new expiry needs no room
		if err := r.update(strangers.forever(), nil); !errors.Is(err, layer.ErrFull) {
			r.Errorf("Update of a full table: %v", err)
		}
		if s := r.status(); s.Healthy || s.Entries != 4 || s.Capacity != 4 || !strings.Contains(s.Detail, "full") {
			r.Errorf("status = %+v, want full", s)
		}
		r.expect(dropped, slices.Concat(abusers, neighbours))
		r.expect(passed, strangers)

		r.run()
		r.ban(neighbours.lasting(100 * time.Millisecond))
		r.awaitChange(dropped, strangers, time.Time{})
		r.await("health", func() bool { return r.status().Healthy })
	})
}

// many returns n bans in both families, none of which covers the test's roles.
func many(n int, expires time.Time) []Entry {
	bans := make([]Entry, n)
	for i := range bans {
		a, b, c := byte(i>>16), byte(i>>8), byte(i)
		bans[i] = Entry{Prefix: single(netip.AddrFrom4([4]byte{10, 128 + a, b, c})), Expires: expires}
		if i%4 == 0 {
			bans[i].Prefix = netip.PrefixFrom(netip.AddrFrom16([16]byte{0xfd, 1, 0, 0, 0, a, b, c}), 64)
		}
	}
	return bans
}

func TestManyBansReadBack(t *testing.T) {
	count := 200_000
	if testing.Short() {
		count = 10_000
	}
	eachLayer(t, func(r *rig) {
		expires := time.Now().Add(time.Hour)
		bans := many(count, expires)
		r.open(bans[:count/2]...)
		r.ban(bans[count/2:])
		held := r.held()
		for _, ban := range bans {
			if got, ok := held[ban.Prefix]; !ok || got.Sub(expires).Abs() > time.Minute {
				r.Fatalf("%v: held = %v until %v, want %v", ban.Prefix, ok, got, expires)
			}
		}
		if len(held) != count || r.status().Entries != count {
			r.Errorf("the kernel holds %d bans and status says %d, want %d", len(held), r.status().Entries, count)
		}
		for i := 0; i < count; i += count/20 + 1 {
			r.expect(dropped, group{bans[i].Prefix})
		}
		r.expect(passed, strangers)
		r.expectNoRepair()
	})
}

func TestRecreatedInterfaceIsCovered(t *testing.T) {
	eachLayer(t, func(r *rig) {
		r.open(abusers.forever()...)
		r.run()
		r.must(r.host.Do(func() error {
			link, err := netlink.LinkByName("eth0")
			r.must(err)
			return netlink.LinkDel(link)
		}))
		r.connect()
		r.awaitChange(dropped, abusers, time.Time{})
	})
}

// Bans that expire as they are rewritten or lifted must not look like damage.
func TestConcurrentChurn(t *testing.T) {
	eachLayer(t, func(r *rig) {
		r.open(abusers.forever()...)
		r.run()
		pool, end := many(200, time.Time{}), time.Now().Add(1500*time.Millisecond)
		var writers sync.WaitGroup
		for seed := range uint64(3) {
			writers.Go(func() {
				random := rand.New(rand.NewPCG(seed, 0))
				pick := func() group { return group{pool[random.IntN(len(pool))].Prefix} }
				for time.Now().Before(end) {
					err := r.update(pick().lasting(time.Duration(random.IntN(30))*time.Millisecond), pick())
					if s := r.status(); err != nil || s.Repairs > 0 {
						r.Errorf("Update: %v; status = %+v", err, s)
						return
					}
				}
			})
		}
		writers.Wait()
		r.expect(dropped, abusers)
		r.await("expired bans to be forgotten", func() bool { return r.status().Entries == len(abusers) })
		r.expectNoRepair()
	})
}

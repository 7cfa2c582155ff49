package limits

import "testing"

func TestFitLowersOnlyWhatTheMachineCannotBear(t *testing.T) {
	for _, c := range []struct {
		memory, descriptors           uint64
		connections, bodyMiB, changes int
	}{
		{16 << 30, 1 << 20, 10_000, 1024, 0},
		{1 << 30, 1 << 20, 5461, 128, 2},
		{16 << 30, 1024, 768, 1024, 1},
		{16 << 30, 64, 32, 1024, 1},
	} {
		_, host, err := Profile("hashiverse")
		if err != nil {
			t.Fatal(err)
		}
		changes := host.Fit(c.memory, c.descriptors, false)
		if host.Connections != c.connections || host.BodyBytesInFlight != c.bodyMiB<<20 || len(changes) != c.changes {
			t.Errorf("%+v: %d connections, %d body bytes, %q", c, host.Connections, host.BodyBytesInFlight, changes)
		}
	}
}

func TestFitLeavesDescriptorsForTheUpstream(t *testing.T) {
	for descriptors, want := range map[uint64][2]uint64{1024: {384, 384}, 18_000: {9552, 8192}, 1 << 20: {10_000, 8192}} {
		host := Host{Connections: 10_000}
		host.Fit(16<<30, descriptors, true)
		if got := [2]uint64{uint64(host.Connections), UpstreamSockets(descriptors)}; got != want {
			t.Errorf("%d descriptors give %d connections and upstream sockets, want %d", descriptors, got, want)
		}
	}
}

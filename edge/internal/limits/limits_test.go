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
		changes := host.Fit(c.memory, c.descriptors)
		if host.Connections != c.connections || host.BodyBytesInFlight != c.bodyMiB<<20 || len(changes) != c.changes {
			t.Errorf("%+v: %d connections, %d body bytes, %q", c, host.Connections, host.BodyBytesInFlight, changes)
		}
	}
}

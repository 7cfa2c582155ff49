package bans

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

func TestEachReasonHasItsOwnManualBan(t *testing.T) {
	_, host := limits.Strict()
	table, target := NewTable(host, nil), prefix("192.0.2.1/32")
	ban := func(reason string, hours int) Ban {
		return Ban{Prefix: target, Origin: Manual, Reason: reason, Expires: start.Add(time.Duration(hours) * time.Hour)}
	}
	add := func(bans ...Ban) {
		if _, _, err := table.Add(start, bans); err != nil {
			t.Fatal(err)
		}
	}
	holds := func(want ...Ban) {
		t.Helper()
		for _, got := range [][]Ban{table.At(target), table.Covering(target), table.All(), NewTable(host, table.All()).All()} {
			if !slices.Equal(got, want) {
				t.Fatalf("holds %v, want %v", got, want)
			}
		}
	}
	add(ban("mine", 2), ban("jail", 5), ban("other", 1), ban("mine", 1), ban("other", 3))
	holds(ban("jail", 5), ban("other", 3), ban("mine", 2))
	table.Remove([]Ban{ban("jail", 5), ban("unknown", 1)})
	holds(ban("other", 3), ban("mine", 2))
	table.Remove([]Ban{ban("other", 3)})
	for after, want := range map[time.Duration]bool{time.Hour: true, 2 * time.Hour: false} {
		if banned, _ := table.Blocks(start.Add(after), target.Addr()); banned != want {
			t.Errorf("after %v, banned: %v", after, banned)
		}
	}

	var longest []Ban
	for hours := 2 + mostReasons; hours > 2; hours-- {
		longest = append(longest, ban(fmt.Sprint(hours), hours))
	}
	add(longest...)
	holds(longest...)
	table.Sweep(start.Add(24 * time.Hour))
	add(ban("anew", 48))
	holds(ban("anew", 48))
}

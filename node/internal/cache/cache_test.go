package cache

import (
	"bytes"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

var here wire.Hash

func bubble(t *testing.T, test func(*testing.T, *Cache)) {
	synctest.Test(t, func(t *testing.T) { test(t, New(1<<20)) })
}

func copyOf(originator byte, age time.Duration, sealed bool) Copy {
	return Copy{Originator: wire.Hash{originator}, Signed: wire.MillisOf(time.Now().Add(-age)), Sealed: sealed, Bytes: []byte{originator}}
}

func held(c *Cache, skip ...wire.Hash) string {
	bundles, _ := c.Get(here, skip)
	return string(bytes.Join(bundles, nil))
}

// hitsToInvite gives up at 100.
func hitsToInvite(c *Cache) (hits int, invite *Invite) {
	for invite == nil && hits < 100 {
		_, invite = c.Get(here, nil)
		hits++
	}
	return hits, invite
}

func TestOneInviteAtATimeFromTheTenthHit(t *testing.T) {
	bubble(t, func(t *testing.T, c *Cache) {
		for _, step := range []struct {
			wait time.Duration
			want int
		}{{0, 10}, {30 * time.Second, 100}, {time.Second, 1}, {58 * time.Second, 1}, {61 * time.Second, 10}} {
			time.Sleep(step.wait)
			if hits, _ := hitsToInvite(c); hits != step.want {
				t.Errorf("after %v: invited at hit %d, want %d", step.wait, hits, step.want)
			}
		}
	})
}

func TestInviteExpires(t *testing.T) {
	bubble(t, func(t *testing.T, c *Cache) {
		_, invite := hitsToInvite(c)
		if time.Sleep(30 * time.Second); !c.Redeem(here, invite.Expires) || c.Redeem(wire.Hash{1}, invite.Expires) {
			t.Error("want it good for its own location until it expires")
		}
		if time.Sleep(time.Millisecond); c.Redeem(here, invite.Expires) {
			t.Error("an expired invite was good")
		}
	})
}

func TestLifetimes(t *testing.T) {
	bubble(t, func(t *testing.T, c *Cache) {
		c.Put(here, copyOf('l', 0, false))
		c.Put(here, copyOf('o', 4*time.Minute, false))
		c.Put(here, copyOf('s', time.Hour, true))
		if c.Put(here, copyOf('x', 5*time.Minute, false)) || held(c, wire.Hash{'l'}) != "os" {
			t.Errorf("holds %q", held(c))
		}
		for i, want := range []string{"los", "ls", "ls", "ls", "ls", "s", "s"} {
			if time.Sleep(50 * time.Second); held(c) != want {
				t.Errorf("after %d s: holds %q, want %q", 50*(i+1), held(c), want)
			}
		}
		time.Sleep(2 * time.Minute)
		if c.Tidy(); c.Stats().Bytes != 0 || held(c) != "" {
			t.Errorf("an idle location stayed: %+v", c.Stats())
		}
	})
}

func TestWhoGivesWay(t *testing.T) {
	bubble(t, func(t *testing.T, c *Cache) {
		for i, step := range []struct {
			Copy
			want string
		}{
			{copyOf('a', time.Hour, true), "a"},
			{copyOf('b', time.Minute, false), "ab"},
			{copyOf('c', 2*time.Minute, false), "abc"},
			{copyOf('d', 0, true), "abcd"},
			{copyOf('e', 0, true), "abcde"},
			{copyOf('f', 3*time.Minute, false), "abcde"}, // would expire first itself
			{copyOf('g', 0, false), "abgde"},
			{copyOf('h', 0, true), "ahgde"},
			{copyOf('i', 0, true), "ahide"},
			{copyOf('j', 0, false), "ahide"},
			{copyOf('k', 0, true), "khide"},
		} {
			if c.Put(here, step.Copy); held(c) != step.want {
				t.Fatalf("step %d: holds %q, want %q", i, held(c), step.want)
			}
		}
		if c.Put(here, copyOf('k', time.Second, true)) || !c.Put(here, copyOf('k', -time.Second, true)) {
			t.Error("want an originator's newer copy alone to replace its own")
		}
	})
}

func TestRealBytesAreWeighedAndHitsAreNot(t *testing.T) {
	bubble(t, func(t *testing.T, c *Cache) {
		put := func(locations, size int) Stats {
			for i := range locations {
				c.Put(wire.Hash{byte(i), byte(size >> 10)}, Copy{Sealed: true, Bytes: make([]byte, size)})
			}
			return c.Stats()
		}
		put(200, 1000)
		for i := range 5000 {
			c.Get(wire.Hash{byte(i), byte(i >> 8), 1}, nil)
		}
		if stats := c.Stats(); stats.Locations != 200 || stats.Bytes != 200*(1000+copyOverhead) {
			t.Errorf("small bundles: %+v", stats)
		}
		if stats := put(50, 100_000); stats.Bytes > 1<<20 || stats.Bytes < 1<<19 {
			t.Errorf("large bundles: %+v", stats)
		}
	})
}

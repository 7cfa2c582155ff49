package memo

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/clock"
)

func TestWeightAndLifetime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := New[string, bool](clock.Real{}, 10)
		has := func(key string) bool { _, ok := m.Get(key); return ok }
		m.Put("long", true, 4, time.Hour)
		m.Put("short", true, 4, time.Second)
		m.Put("new", true, 4, time.Minute)
		if !has("long") || has("short") || !has("new") {
			t.Error("the first to expire did not give way")
		}
		if time.Sleep(time.Minute); !has("long") || has("new") {
			t.Error("lifetimes are not kept")
		}
	})
}

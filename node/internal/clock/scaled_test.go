package clock

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestScaled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, began := NewScaled(60), time.Now()
		<-c.After(time.Hour)
		if c.Now().Sub(began) != time.Hour || time.Since(began) != time.Minute {
			t.Errorf("%v passed in %v", c.Now().Sub(began), time.Since(began))
		}
	})
}

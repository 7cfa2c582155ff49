package fair

import (
	"fmt"
	"testing"
	"time"
)

func TestWhoGivesWay(t *testing.T) {
	const visitor = "10.7.0.1"
	type holder struct {
		addr  string
		count int
		class Class
		age   time.Duration
	}
	for name, c := range map[string]struct {
		holders        []holder
		newcomer, want string
	}{
		"a hoarder, before an older holding":          {[]holder{{"10.0.0.1", 50, Stranger, time.Second}, {"10.0.0.2", 1, Stranger, time.Hour}}, "10.0.0.3", "10.0.0.1"},
		"no one for the hoarder itself":               {[]holder{{"10.0.0.1", 50, Stranger, time.Hour}, {"10.9.0.2", 1, Stranger, time.Hour}}, "10.0.0.1", ""},
		"the oldest among equals":                     {[]holder{{"10.1.0.1", 1, Stranger, time.Hour}, {"10.2.0.1", 1, Stranger, time.Minute}}, "10.3.0.1", "10.1.0.1"},
		"no equal that has only just come":            {[]holder{{"10.1.0.1", 1, Stranger, 4 * time.Second}}, "10.3.0.1", ""},
		"a stranger before a visitor":                 {[]holder{{"10.1.0.1", 6, Established, time.Hour}, {"10.2.0.1", 1, Stranger, time.Minute}}, "10.3.0.1", "10.2.0.1"},
		"a visitor that hoards":                       {[]holder{{"10.1.0.1", 50, Established, time.Second}}, "10.3.0.1", "10.1.0.1"},
		"a stranger, for a visitor":                   {[]holder{{"10.1.0.1", 1, Stranger, time.Second}}, visitor, "10.1.0.1"},
		"no visitor while strangers have their share": {[]holder{{"10.1.0.1", 1, Established, time.Hour}, {"10.2.0.1", 1, Stranger, 0}}, "10.3.0.1", ""},
		"a visitor if they have not":                  {[]holder{{"10.1.0.1", 1, Established, time.Hour}}, "10.3.0.1", "10.1.0.1"},
		"never the allow list":                        {[]holder{{"10.1.0.1", 50, Allowed, time.Hour}}, "10.3.0.1", ""},
	} {
		now, got, class := time.Now(), "", Stranger
		if c.newcomer == visitor {
			class = Established
		}
		var all []*Holding
		for _, h := range c.holders {
			for range h.count {
				all = append(all, &Holding{Key: keyOf(h.addr), Class: h.class, Since: now.Add(-h.age), GiveUp: func() bool { got += h.addr; return true }})
			}
		}
		if made := new(Holders).MakeRoom(now, keyOf(c.newcomer), class, func() []*Holding { return all }); got != c.want || made != (got != "") {
			t.Errorf("%s: %q gave way", name, got)
		}
	}
}

func TestACrowdIsNamedInBoundedMemory(t *testing.T) {
	var c Crowd
	now := time.Now()
	for n := range 30_000 {
		key, agent := anywhere(n), fmt.Sprint("agent ", n)
		if n%3 == 0 {
			key, agent = keyOf(fmt.Sprint("10.1.2.", n%256)), "scraper"
		}
		c.Add(now, key, "", agent, fmt.Sprint("/wiki/", slug(n)))
	}
	traits := c.Traits(now)
	if n := traits.UserAgents["scraper"]; n < 9500 || n > 10_000 || traits.Subnets[keyOf("10.1.2.3")[1]] < 9500 || traits.Paths["/wiki/*"] != 30_000 || len(traits.UserAgents) > mostCounters {
		t.Errorf("%+v", traits)
	}
	if later := c.Traits(now.Add(time.Hour)); later.Requests != 0 || len(later.Paths) != 0 {
		t.Errorf("an hour later: %+v", later)
	}
}

func TestAPacerKeepsToItsShareAndPutsVisitorsFirst(t *testing.T) {
	p, now := &Pacer{Cores: 0.5}, time.Now()
	for range 1000 {
		p.Took(time.Millisecond)
	}
	for p.Enter(now) {
	}
	for n := range 1000 {
		p.Join(&Place{Key: anywhere(n)})
	}
	visitor := &Place{Key: keyOf("192.0.2.1"), Class: Established}
	p.Join(visitor)
	if p.Tick(now.Add(4 * time.Millisecond)); len(visitor.Turn) != 1 {
		t.Error("the visitor waits")
	}
	waiting := 0
	for step := range 100 {
		waiting = p.Tick(now.Add(time.Duration(step+1) * 10 * time.Millisecond))
	}
	if waiting < 480 || waiting > 520 {
		t.Errorf("after a second, %d wait", waiting)
	}
}

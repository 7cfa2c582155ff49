package fair

import (
	"testing"
	"time"
)

func TestAGuessIsTakenBackAndNoMore(t *testing.T) {
	const usual = 100 * time.Millisecond
	var all baselines
	b := all.add(1)
	b.learn(time.Now(), usual, 1)
	if all.guess(10); b.mean != 10*usual {
		t.Errorf("after a slowdown the route takes %v", b.mean)
	}
	if all.guess(0.01); b.mean != usual {
		t.Errorf("after its end the route takes %v", b.mean)
	}
}

func TestASlowdownMakesNoLongPoll(t *testing.T) {
	for name, slowDown := range map[string]func(*Queue){
		"guessed": func(q *Queue) { q.baselines.guess(3) },
		"probed":  func(q *Queue) { q.sample(time.Now(), &Request{Route: 1, probing: true}, longPoll-time.Millisecond) },
	} {
		var q Queue
		b := q.baselines.add(1)
		b.samples, b.mean, b.deviation = 1, time.Second, 1300*time.Millisecond
		if slowDown(&q); b.mean <= time.Second || b.isLongPoll() {
			t.Errorf("%s: %v, give or take %v", name, b.mean, b.deviation)
		}
	}
}

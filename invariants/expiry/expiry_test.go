package expiry

import (
	"testing"
	"time"
)

func TestLooksAreJudgedByTheItemsTimes(t *testing.T) {
	type look struct {
		at   time.Duration
		seen Sighting
	}
	there, gone := Found(true), Found(false)
	for name, c := range map[string]struct {
		looks   []look
		broken  string
		overdue bool
	}{
		"kept, then removed":          {looks: []look{{50, there}, {110, gone}, {500, gone}}},
		"removed within the skew":     {looks: []look{{95, gone}}},
		"removed early":               {looks: []look{{94, gone}}, broken: PromiseNotEarly},
		"one copy removed early":      {looks: []look{{50, Sighting{Present: true, Missing: true}}}, broken: PromiseNotEarly},
		"one copy left":               {looks: []look{{500, Sighting{Present: true, Missing: true}}}, overdue: true},
		"within the grace":            {looks: []look{{130, there}}},
		"back after one look":         {looks: []look{{110, gone}, {115, there}}},
		"back after it had gone well": {looks: []look{{110, gone}, {115, gone}, {120, there}}, broken: PromiseStaysGone},
	} {
		item := &Item{KeptUntil: func() time.Duration { return 100 }, Due: func() time.Duration { return 120 }}
		broken := ""
		for _, l := range c.looks {
			if v := item.Observe(l.seen, l.at, 5); v != nil {
				broken = v.Promise
			}
		}
		if overdue := item.Overdue(c.looks[len(c.looks)-1].at, 10); broken != c.broken || overdue != c.overdue {
			t.Errorf("%s: breaks %q and is overdue: %t, want %q and %t", name, broken, overdue, c.broken, c.overdue)
		}
	}
}

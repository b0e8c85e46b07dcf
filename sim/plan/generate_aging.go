package plan

import (
	"fmt"
	"slices"
	"time"
)

const (
	// oldEvery says which seeds grow old for certain, so that any range of seeds has its share.
	oldEvery = 17
	// maxOldSkew is how far the clocks of a cluster that grows old may jump in all.
	maxOldSkew = 30 * time.Second
	// maxLarge bounds [Plan.Large].
	maxLarge = 10_000
)

// releasedFolders are the values of [Plan.Released].
var releasedFolders = []string{"stopped", "killed"}

// drawAging decides what follows the faults, in some seeds.
func drawAging(d rng, plan *Plan) {
	plan.Counters = d.chance(0.04)
	if d.chance(0.04) {
		plan.Released = oneOf(d, releasedFolders...)
	}
	switch {
	case (plan.Seed%oldEvery == 0 || plan.Nodes == 1 && d.chance(0.5)) && clockJumps(plan.Faults) <= maxOldSkew:
		plan.Old = true
		drawLifetimes(settingsDrawer{d, plan.Settings})
	case plan.Seed%100 == 50:
		plan.Large = 2049 + d.IntN(100)
	case d.chance(0.02):
		plan.Large = 128 + d.IntN(8)
	}
}

// drawLifetimes lets members and transactions last for days. Some seeds keep the defaults of a week.
func drawLifetimes(d settingsDrawer) {
	for _, name := range []string{"group.max.session.timeout.ms", "group.consumer.max.session.timeout.ms", "transaction.max.timeout.ms"} {
		d.set(name, inMilliseconds(10*24*time.Hour))
	}
	if d.chance(0.8) {
		d.set("offsets.retention.minutes", "600", "1440")
		d.set("transactional.id.expiration.ms", inMilliseconds(10*time.Hour), inMilliseconds(24*time.Hour))
	}
}

// clockJumps adds up how far faults move clocks, either way.
func clockJumps(faults []Fault) (sum time.Duration) {
	for _, f := range FlattenFaults(faults) {
		if f.Kind == ClockJump {
			sum += min(time.Duration(f.Amount).Abs(), time.Duration(MaxDuration)/time.Millisecond) * time.Millisecond
		}
	}
	return sum
}

func (p *Plan) checkAging() error {
	switch {
	case p.Large < 0 || p.Large > maxLarge:
		return fmt.Errorf("large is a number of partitions up to %d, not %d", maxLarge, p.Large)
	case p.Released != "" && !slices.Contains(releasedFolders, p.Released):
		return fmt.Errorf("released is one of %v, not %q", releasedFolders, p.Released)
	case p.Old && clockJumps(p.Faults) > maxOldSkew:
		return fmt.Errorf("the clocks of a cluster that grows old jump by at most %v in all", maxOldSkew)
	}
	return nil
}

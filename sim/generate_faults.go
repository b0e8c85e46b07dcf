package sim

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"quipu/core/guard"
)

// moments are the marks after which a fault is most likely to matter. Any other
// mark is aimed at too, but less often.
var moments = []string{
	"replica: a replica starts to lead",
	"replica: a new leader has records above its watermark",
	"replica: a leader proposes a larger ISR",
	"replica: a leader proposes a smaller ISR",
	"replica: a follower cuts its tail",
}

// faultDrawer draws one seed's faults. Faults come in episodes: a first blow at
// some time or mark, and then a few more to the same partition while it reels.
type faultDrawer struct {
	dice
	plan   *Plan
	timing timing
	// kinds and targets are this seed's swarm: the others do not occur in it.
	kinds   []Kind
	targets []Role
	// aimed is the share of episodes that wait for a mark.
	aimed float64
}

// kindChances is how likely each kind is to be in a seed's swarm.
var kindChances = []weighted[Kind]{
	{Crash, 55}, {PowerLoss, 55}, {Stop, 25}, {Pause, 30},
	{Isolate, 35}, {Split, 15}, {Cut, 35}, {OneWay, 30}, {Delay, 20}, {Break, 25}, {Stall, 50}, {Refuse, 15},
	{SlowDisk, 15}, {FullDisk, 8}, {DiskError, 8}, {SyncError, 8}, {Flip, 8}, {Wipe, 8}, {ClockJump, 8},
}

func drawFaults(random *rand.Rand, plan *Plan, t timing) []Fault {
	d := &faultDrawer{dice: dice{random}, plan: plan, timing: t}
	if d.chance(0.04) {
		return nil
	}
	for len(d.kinds) < 2 {
		d.kinds = nil
		for _, kind := range kindChances {
			if d.IntN(100) < kind.weight && (plan.Nodes > 1 || !slices.Contains([]Kind{Isolate, Split, Wipe, Flip}, kind.value)) {
				d.kinds = append(d.kinds, kind.value)
			}
		}
	}
	d.targets = []Role{Leader, Leader, Leader, AnyNode}
	for _, role := range []Role{Leader, Follower, Follower, Outsider, Controller, Same} {
		if plan.Nodes > 1 && d.chance(0.7) {
			d.targets = append(d.targets, role)
		}
	}
	d.aimed = oneOf(d.dice, 0, 0.3, 0.6)
	faults := make([]Fault, oneOf(d.dice, 2, 4, 6, 8, 12))
	for i := range faults {
		faults[i] = d.episode()
	}
	slices.SortStableFunc(faults, func(a, b Fault) int { return cmp.Compare(a.After, b.After) })
	return faults
}

func (d *faultDrawer) episode() Fault {
	partition := d.IntN(16)
	first := d.fault(partition)
	first.After = d.between(0, time.Duration(d.plan.Duration)*9/10)
	if d.chance(d.aimed) {
		d.aim(&first)
		first.After /= 2
	} else if first.Target == Same {
		first.Target = Leader
	}
	for last := &first; d.chance(0.65); last = &last.Then[0] {
		next := d.fault(partition)
		if d.chance(d.aimed / 2) {
			d.aim(&next)
		} else {
			next.After = d.gap(last)
		}
		last.Then = []Fault{next}
	}
	return first
}

func (d *faultDrawer) aim(f *Fault) {
	f.Mark = oneOf(d.dice, moments...)
	if d.chance(0.3) {
		f.Mark = oneOf(d.dice, guard.Marks()...).Name
	}
	if d.chance(0.6) {
		f.Target = Same
	}
}

// gap is the time from one blow to the next: none, a few round trips, or about
// when something times out or the first blow ends.
func (d *faultDrawer) gap(last *Fault) Duration {
	switch d.IntN(6) {
	case 0:
		return 0
	case 1:
		return d.between(0, 10*time.Duration(d.plan.Hardware.Latency+d.plan.Hardware.Disk))
	case 2:
		return last.For + d.between(0, 100*time.Millisecond)
	case 3:
		return d.between(0, time.Duration(last.For))
	default:
		return d.span()
	}
}

// span is a time that is short of, near, or well past one of the cluster's timeouts.
func (d *faultDrawer) span() Duration {
	scale := oneOf(d.dice, 20*time.Millisecond, 300*time.Millisecond, d.timing.election, d.timing.session, d.timing.session, d.timing.lag)
	return d.between(scale/4, scale*5/2)
}

func (d *faultDrawer) fault(partition int) Fault {
	f := Fault{Kind: oneOf(d.dice, d.kinds...), Target: oneOf(d.dice, d.targets...), Partition: partition, Pick: d.IntN(12), For: d.span()}
	if findKind(f.Kind).link {
		d.drawLink(&f)
	}
	switch f.Kind {
	case Crash, PowerLoss:
		f.Amount = oneOf(d.dice, 0, 0, 1+d.IntN(3), 1+d.IntN(30))
		if d.chance(0.12) {
			f.Target = AllNodes
		}
	case Stop, Stall:
		f.Amount = d.IntN(2)
	case Split:
		f.Amount = d.IntN(1 << d.plan.Nodes)
	case Delay:
		f.Amount = oneOf(d.dice, 5, 30, 200, 1000)
	case SlowDisk:
		f.Amount = oneOf(d.dice, 2, 10, 50, 200)
	case FullDisk:
		f.Amount = oneOf(d.dice, 0, 300, 5000)
	case DiskError:
		f.Amount, f.For = oneOf(d.dice, 1, 1, 3, 10), 0
	case Flip:
		f.Amount, f.For = d.IntN(1<<20), 0
	case ClockJump:
		f.Amount, f.For = oneOf(d.dice, -1, 1)*oneOf(d.dice, 100, 5000, 600_000), 0
	case Break, SyncError:
		f.For = 0
	}
	return f
}

func (d *faultDrawer) drawLink(f *Fault) {
	f.Other = oneOf(d.dice, Follower, Follower, Leader, Controller, Controller, AnyNode, AllNodes, Client, Client)
	if d.plan.Nodes == 1 {
		f.Other = Client
	}
	if f.Other == f.Target {
		f.Other = AnyNode
	}
	if d.chance(0.4) {
		f.Target, f.Other = f.Other, f.Target
	}
}

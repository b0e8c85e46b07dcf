package plan

import (
	"math/rand/v2"
	"slices"
	"time"

	"quipu/core/base/guard"
)

// The marks after which a fault is most likely to matter. Any other mark is
// waited for too, but less often.
const (
	markBecomesLeader         = "replica: a replica starts to lead"
	markExpandsISR            = "replica: a leader proposes a larger ISR"
	markShrinksISR            = "replica: a leader proposes a smaller ISR"
	markTruncates             = "replica: a follower cuts its tail"
	markTxnDecided            = "txn: a transaction is decided"
	markRecoveryPointUnsynced = "log: a recovery point waits for its sync"
	markBlockBegins           = "log: a block of the write-ahead log is about to be written"
	markFlushRound            = "log: segments are synced to make room in the write-ahead log"
	markReplayed              = "log: frames of the write-ahead log are replayed"
	markSegmentRolled         = "log: a segment was closed"
)

// faultDrawer draws one seed's faults. They come in episodes: a first fault at some time
// or mark, and then a few more to the same partition while it is still recovering.
type faultDrawer struct {
	rng
	plan     *Plan
	timeouts timeouts
	// kinds and targets are this seed's swarm: the others do not occur in it.
	kinds   []Kind
	targets []Role
	// markShare is the share of episodes that wait for one of the marks.
	markShare float64
	marks     []*guard.Mark
	// partition is the one that the present episode is about.
	partition int
}

// kindChances is how likely each kind is to be in a seed's swarm.
var kindChances = []weighted[Kind]{
	{Crash, 55}, {PowerLoss, 55}, {Stop, 25}, {Pause, 30},
	{Isolate, 35}, {Split, 15}, {Cut, 35}, {OneWay, 30}, {Delay, 20}, {Break, 25}, {Stall, 50},
	{HoldControl, 20}, {HoldReplication, 20}, {HoldTransactions, 15}, {Refuse, 15},
	{HoldLarge, 6}, {HoldDials, 6}, {Misdirect, 5}, {Stutter, 4}, {FreezeDisk, 8},
	{SlowDisk, 15}, {FullDisk, 8}, {DiskError, 8}, {SyncError, 8}, {Flip, 8}, {Spoil, 5}, {FlipRaft, 4}, {Wipe, 8}, {ClockJump, 8},
	{LoseLogs, 3}, {LoseMeta, 3}, {LosePartition, 3}, {LoseSegment, 3}, {CutShort, 3}, {CutRaft, 3}, {Repair, 2}, {Stray, 2},
	{LoseWAL, 2}, {CutWAL, 2}, {FlipWAL, 2},
}

func drawFaults(random *rand.Rand, plan *Plan, f *focus, t timeouts) []Fault {
	d := &faultDrawer{rng: rng{random}, plan: plan, timeouts: t}
	if d.chance(0.04) {
		return nil
	}
	for len(d.kinds) < 2 {
		d.kinds = slices.DeleteFunc(someOf(d.rng, kindChances), func(Kind) bool { return f.kinds != nil && d.chance(0.5) })
		for _, kind := range f.kinds {
			if d.chance(0.5) {
				d.kinds = append(d.kinds, kind, kind)
			}
		}
		d.kinds = slices.DeleteFunc(d.kinds, func(kind Kind) bool {
			return plan.Nodes == 1 && slices.Contains([]Kind{Isolate, Split, HoldControl, HoldReplication, HoldTransactions, HoldLarge, HoldDials, Misdirect, Wipe, Flip, FlipRaft}, kind)
		})
	}
	d.marks = slices.DeleteFunc(guard.Marks(), func(mark *guard.Mark) bool { return !f.targetsMark(mark.Name) })
	d.targets = []Role{Leader, Leader, Leader, AnyNode}
	for _, role := range []Role{Leader, Follower, Follower, Outsider, Controller, Same} {
		if plan.Nodes > 1 && d.chance(0.7) {
			d.targets = append(d.targets, role)
		}
	}
	d.markShare = oneOf(d.rng, 0, 0.3, 0.6)
	episodes := []episode{randomFaults}
	if f == &recoveryFocus {
		episodes = append(episodes, clusterPowerLoss, outageWithDamage, writeAheadSteps)
	}
	if plan.Nodes > 1 {
		episodes = oneOf(d.rng, f.episodes, []episode{oneOf(d.rng, f.episodes...)})
	}
	faults := make([]Fault, oneOf(d.rng, 2, 3, 4, 6))
	if !f.narrow {
		faults = make([]Fault, oneOf(d.rng, 2, 4, 6, 8))
	}
	for i := range faults {
		d.partition = d.IntN(16)
		faults[i] = chain(oneOf(d.rng, episodes...)(d))
		// The episodes are spread over the run, and may overlap.
		slot := time.Duration(plan.Duration) / time.Duration(len(faults)+1)
		faults[i].After = d.duration(time.Duration(i)*slot+slot/4, time.Duration(i+1)*slot+slot/4)
	}
	if d.chance(0.1) || f == &retryFocus && d.chance(0.6) {
		// Clients far away have several requests in flight when the answer changes.
		faults = append(faults, Fault{Kind: Delay, Target: AllNodes, Other: AllClients, For: plan.Duration, Amount: oneOf(d.rng, 50, 150)})
	}
	return faults
}

// chain makes each fault follow the one before.
func chain(faults []Fault) Fault {
	if len(faults) > 1 {
		faults[0].Then = []Fault{chain(faults[1:])}
	}
	return faults[0]
}

func (d *faultDrawer) anyMark() string { return oneOf(d.rng, d.marks...).Name }

// waitForMark has a fault begin at a mark, or a few round trips after it.
func (d *faultDrawer) waitForMark(f *Fault, mark string) {
	f.Mark, f.Delay = mark, oneOf(d.rng, 0, 0, d.roundTrips())
}

func (d *faultDrawer) roundTrips() Duration {
	return d.duration(0, 10*time.Duration(d.plan.Hardware.Latency+d.plan.Hardware.Disk))
}

// baseFault draws the fields that every kind has, and leaves the amount at zero.
func (d *faultDrawer) baseFault(kind Kind, from, to Role) Fault {
	return Fault{Kind: kind, Target: from, Other: to, Partition: d.partition, Pick: d.IntN(12), For: d.drawDuration()}
}

// drawGap is the time from one fault to the next: none, a few round trips, or about
// when something times out or the first fault ends.
func (d *faultDrawer) drawGap(last *Fault) Duration {
	switch d.IntN(6) {
	case 0:
		return 0
	case 1:
		return d.roundTrips()
	case 2:
		return last.For + d.duration(0, 100*time.Millisecond)
	case 3:
		return d.duration(0, time.Duration(last.For))
	default:
		return d.drawDuration()
	}
}

// drawDuration is a time that is short of, near, or well past one of the cluster's timeouts.
func (d *faultDrawer) drawDuration() Duration {
	scale := oneOf(d.rng, 20*time.Millisecond, 300*time.Millisecond, d.timeouts.election, d.timeouts.session, d.timeouts.session, d.timeouts.lag)
	return d.duration(scale/4, scale*5/2)
}

// drawFault draws a whole fault, with an amount and another end that suit its kind.
func (d *faultDrawer) drawFault(kind Kind, target Role) Fault {
	f := d.baseFault(kind, target, "")
	if f.Kind.OnLink() {
		d.drawLinkEnds(&f)
	}
	switch f.Kind {
	case Crash, PowerLoss:
		f.Amount = oneOf(d.rng, 0, 0, 1+d.IntN(3), 1+d.IntN(30))
		if target == AnyNode && d.chance(0.6) {
			f.Target = AllNodes
		}
	case Stop, Stall:
		f.Amount = d.IntN(2)
	case FlipRaft:
		f.Amount = d.IntN(RaftLogHead)
	case Split:
		f.Amount = d.IntN(1 << d.plan.Nodes)
	case Delay:
		f.Amount = oneOf(d.rng, 5, 30, 200, 1000)
	case SlowDisk:
		f.Amount = oneOf(d.rng, 2, 10, 50, 200)
	case HoldLarge:
		f.Amount = oneOf(d.rng, 200, 600)
	case Stutter:
		f.Amount = int(d.timeouts.session.Milliseconds()) * 3 / 4
	case FullDisk:
		f.Amount = oneOf(d.rng, 0, 300, 5000)
	case DiskError:
		f.Amount, f.For = oneOf(d.rng, 1, 1, 3, 10), 0
	case Flip, Spoil:
		f.Amount, f.For = d.IntN(1<<20), 0
	case ClockJump:
		f.Amount, f.For = oneOf(d.rng, -1, 1)*oneOf(d.rng, 100, 5000, 600_000), 0
	case LoseSegment, LosePartition, CutShort, CutRaft, Repair, CutWAL, FlipWAL:
		f.Amount = d.IntN(1 << 20)
	case SyncError:
		f.Amount, f.For = d.IntN(2), 0
	case Break:
		f.For = 0
	}
	return f
}

func (d *faultDrawer) drawLinkEnds(f *Fault) {
	f.Other = oneOf(d.rng, Follower, Follower, Leader, Controller, Controller, AnyNode, AllNodes, Client, Client)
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

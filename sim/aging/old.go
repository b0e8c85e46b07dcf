package aging

import (
	"maps"
	"slices"
	"time"

	"quipu/core"
	"quipu/core/base/assert"
	"quipu/core/base/settings"
	"quipu/invariants/expiry"
)

const (
	// skew bounds how far clocks are off. A plan whose clocks jump further does not grow old.
	skew = time.Minute
	// longestGap is the most time between two visits, and memberSession outlasts it.
	longestGap, memberSession = day, 26 * time.Hour
	// nearby deadlines share a visit.
	nearby = 30 * time.Minute
	// extraChecks is how many rounds of periodic checks an overdue item gets, before the last.
	extraChecks = 8
	// cleanerRounds outlasts the log.cleaner.backoff.ms of generated plans.
	cleanerRounds = 1300 * time.Millisecond
	// loneInterval is the time between a lone node's ticks, and between its periodic checks.
	loneInterval = 10 * time.Minute
)

// oldAge is the state of the days that a cluster lives through.
type oldAge struct {
	*stage
	// checkInterval is the longest time between two periodic checks of any kind.
	checkInterval time.Duration
	// span is the time over which the client does things. What it leaves behind takes longer to go.
	span  time.Duration
	began time.Duration

	items   []*watchedItem
	actions []action
	members []*member

	// rebuiltAt is when a replica was last recovered or copied anew. That may restart the time
	// of its producers and of its active segment, which go by when the node met their batches.
	rebuiltAt  time.Duration
	processes  []*core.Broker
	staleMarks int
	// truncatedAt is when a follower last cut its tail, after which it recovers its log too. That
	// seldom concerns an item, so it counts as a rebuild only once one is late.
	truncatedAt time.Duration
	truncations int
}

// watchedItem is an item, and the way to look for it.
type watchedItem struct {
	expiry.Item
	look func() expiry.Sighting
	// count names the result's count of such items that have gone.
	count string
	// mayReturn ends the looks once it has gone, since a replica that is rebuilt may have it again.
	mayReturn bool
}

// action is something that the client does at the first visit from some time on.
type action struct {
	from time.Duration
	do   func()
}

// interval is when something took effect: no sooner than its request, and no later than the answer.
type interval struct{ sent, answered time.Duration }

func (o *oldAge) timed(requests func()) interval {
	sent := o.Now()
	requests()
	return interval{sent, o.Now()}
}

func never() time.Duration { return expiry.Never }

func (o *oldAge) watch(item *watchedItem) *watchedItem {
	o.items = append(o.items, item)
	return item
}

// sometime schedules an action for a random time within the given one from now.
func (o *oldAge) sometime(within time.Duration, do func()) {
	o.actions = append(o.actions, action{o.Now() + time.Duration(o.Rand().Int64N(int64(within))), do})
}

// growOld leaves things of every kind to expire, and visits until all have that should.
func (s *stage) growOld() {
	o := &oldAge{stage: s, began: s.Now(), checkInterval: loneInterval}
	for _, name := range []string{"offsets.retention.check.interval.ms", "log.retention.check.interval.ms", "log.cleaner.backoff.ms"} {
		o.checkInterval = max(o.checkInterval, s.duration(name, 0))
	}
	o.span = o.offsetsRetention() * 5 / 4
	if o.runsThroughout() {
		o.lengthenIntervals()
	}
	kept := o.createTopic("kept", 2, map[string]string{"retention.ms": "-1"})
	for _, leave := range []func(){
		func() { o.leaveGroups(kept) }, func() { o.leaveTransactions(kept) }, func() { o.leaveRecords(kept) }, o.leaveCompactedRecords,
	} {
		if o.runsThroughout() || !o.chance(3) {
			leave()
		}
	}
	o.leaveFetchSessions(kept)
	o.scheduleOutages(kept)
	for next, more := o.nextVisit(); more; next, more = o.nextVisit() {
		o.idle(next - o.Now())
		o.visit()
		o.awaitOverdue()
		o.act()
	}
	if o.chance(2) { // What has gone must not come back from the logs.
		o.visit()
		o.restart(o.Cluster.Nodes...)
		o.visit()
	}
}

// runsThroughout reports whether idle time is cheap without a pause. A node looks for
// producers and transactional ids to expire the more often, the shorter their lives are.
func (o *oldAge) runsThroughout() bool {
	return o.Plan.Nodes == 1 && min(o.producerExpiration(), o.duration("transactional.id.expiration.ms", 7*day)) >= time.Hour
}

// lengthenIntervals restarts a lone node with settings under which an idle hour takes few events.
func (o *oldAge) lengthenIntervals() {
	n, values := o.Cluster.Nodes[0], map[string]string{}
	maps.Copy(values, o.Plan.Settings)
	for name, d := range map[string]time.Duration{
		"controller.quorum.election.timeout.ms": 5 * loneInterval, "broker.heartbeat.interval.ms": 3 * loneInterval, "broker.session.timeout.ms": 12 * loneInterval,
		"log.retention.check.interval.ms": loneInterval, "log.cleaner.backoff.ms": loneInterval, "offsets.retention.check.interval.ms": loneInterval,
		"log.scrub.interval.ms": day, "replica.lag.time.max.ms": 4 * loneInterval,
	} {
		values[name] = inMilliseconds(d)
	}
	longer, err := settings.NewNode(values)
	if err != nil {
		assert.Failf("longer intervals suit a plan that has been checked: %v", err)
	}
	longer.Rack, longer.MaxFeatureLevel = n.Settings.Rack, n.Settings.MaxFeatureLevel
	n.Settings = *longer
	o.restart(n)
}

// nextVisit is just before the next item may go, or just after the next must have, or else a day on.
func (o *oldAge) nextVisit() (next time.Duration, more bool) {
	now, next := o.Now(), expiry.Never
	var deadlines []time.Duration
	for _, item := range o.items {
		if item.Gone() {
			continue
		}
		if before := item.KeptUntil() - 2*skew; before > now+nearby {
			next = min(next, before)
		}
		deadlines = append(deadlines, item.Due()+o.grace()+time.Second)
	}
	slices.Sort(deadlines)
	for _, after := range deadlines {
		if after <= deadlines[0]+nearby && deadlines[0] < next {
			next = after
		}
	}
	more = next < expiry.Never/2 || len(o.actions) > 0 || now < o.began+day
	return max(min(next, now+longestGap), now+time.Second), more
}

// grace is how long after it is due an item may wait for a periodic check.
func (o *oldAge) grace() time.Duration { return o.checkInterval + skew }

// idle lets time pass in which no client does anything.
func (o *oldAge) idle(d time.Duration) {
	o.settle()
	o.Close()
	o.tracef("nothing happens for %v", d.Round(time.Second))
	if !o.runsThroughout() {
		for _, n := range o.Cluster.Nodes {
			n.Pause(d)
		}
		d += time.Duration(o.Plan.Hardware.Latency+o.Plan.Hardware.Disk) * 50 // for the checks that have come due
	}
	o.Sleep(d)
	o.settle()
}

// visit keeps the members in their groups, and looks for every item.
func (o *oldAge) visit() {
	o.Counts["later_visits"]++
	for _, m := range o.members {
		o.heartbeat(m)
	}
	o.look(o.items)
}

func (o *oldAge) look(items []*watchedItem) {
	for _, item := range items {
		if was := item.Gone(); !was || !item.mayReturn {
			o.check(item.Observe(item.look(), o.Now(), skew))
			if item.Gone() && !was {
				o.tracef("%s has gone", item.Name)
				o.Counts[item.count]++
			}
		}
	}
	o.noteRebuilds()
}

// noteRebuilds updates rebuiltAt and truncatedAt.
func (o *oldAge) noteRebuilds() {
	var processes []*core.Broker
	for _, n := range o.Cluster.Nodes {
		processes = append(processes, n.Broker())
	}
	marks := o.Watcher.Counts().Marks["meta: a replica is marked stale"]
	if !slices.Equal(processes, o.processes) || marks != o.staleMarks && o.absent == nil {
		o.rebuiltAt = o.Now()
	}
	o.processes, o.staleMarks = processes, marks
	if count := o.Watcher.Counts().Marks["log: the log was truncated"]; count != o.truncations {
		o.truncatedAt, o.truncations = o.Now(), count
	}
}

// awaitOverdue gives the items that are overdue some more periodic checks, and last a whole interval
// in which no node is paused. A pause may cause an election, which starts a coordinator's timers anew.
func (o *oldAge) awaitOverdue() {
	overdue := slices.DeleteFunc(slices.Clone(o.items), func(item *watchedItem) bool { return !item.Overdue(o.Now(), o.grace()) })
	for round := 0; len(overdue) > 0; round++ {
		switch {
		case round < extraChecks && round%2 == 0 && !o.runsThroughout():
			o.Sleep(cleanerRounds) // The cleaner closes a segment in one round, and compacts it in the next.
		case round < extraChecks:
			o.idle(o.grace())
		case round == extraChecks:
			o.Counts["later_full_intervals"]++
			o.tracef("every node runs for %v, since %s is overdue", o.grace(), overdue[0].Name)
			o.Close()
			o.Sleep(o.grace())
		case o.truncatedAt > o.rebuiltAt:
			o.rebuiltAt = o.truncatedAt
		default:
			o.check(overdue[0].Late(o.Now()))
		}
		o.look(overdue)
		overdue = slices.DeleteFunc(overdue, func(item *watchedItem) bool { return !item.Overdue(o.Now(), o.grace()) })
	}
}

// act takes the actions whose time has come.
func (o *oldAge) act() {
	actions := o.actions
	o.actions = nil
	for _, a := range actions {
		if a.from <= o.Now() {
			a.do()
		} else {
			o.actions = append(o.actions, a)
		}
	}
	o.noteRebuilds()
}

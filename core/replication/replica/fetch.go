package replica

import (
	"slices"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/storage/log"
)

// A follower cuts its log to fit one particular leader epoch. One that has slept
// through an election may hold a tail that the leader has since dropped and
// written over, and its offset then says nothing about which records it has.
var fetchFencing = guard.NewRule(3, "fetch-fencing", "KIP-320")

// A follower whose log has diverged may well have a high offset, made of records
// that are about to be cut. Counting it would commit records on too few copies.
var divergedFetch = guard.NewRule(10, "diverged-fetch", "KAFKA-13141")

// The leader may never have seen the follower's last epoch. If it answered with
// only the offset at which its own next epoch begins, the follower would keep a
// tail from another history below that offset. So it names the largest epoch that
// it does have, and the follower cuts and asks again until they agree.
var epochLookup = guard.NewRule(2, "epoch-lookup", "KIP-279")

var (
	markFetchOfOtherEpoch = guard.NewMark("replica: a fetch names another epoch than the leader's")
	markDiverged          = guard.NewMark("replica: a follower's log has diverged")
	markUnseenEpoch       = guard.NewMark("replica: a follower has an epoch that the leader never saw")
)

// fetch is a follower's position, at the leader's end of the link.
type fetch struct {
	position
	feed *feed
	// These are set while a leader of the right epoch has taken the fetch.
	leader   *Leader
	progress *progress

	// busy is set from when the fetch is queued for its records. It is answered
	// with records only once.
	busy     bool
	reminded bool
}

// handleFetch is a leader's handling of a fetch: the follower has said how much it has.
func (l *Leader) handleFetch(f *fetch) {
	g := l.replica.set.Guard
	i := slices.IndexFunc(l.followers, func(p *progress) bool { return p.node == f.feed.node })
	if i < 0 || f.busy {
		return
	}
	p := l.followers[i]
	if f.LeaderEpoch != l.epoch {
		g.Reach(markFetchOfOtherEpoch)
		if g.Holds(fetchFencing) {
			return
		}
	}
	if l.cleaning.mustStartOver(p, f.position) {
		l.cleaning.sendOrigin(f)
		return
	}
	// A fetch of another epoch gets here only without fencing, and is then taken
	// for one from a follower that has already cut its log to fit.
	if parted := l.compare(f.position); parted != nil && f.LeaderEpoch == l.epoch {
		g.Reach(markDiverged)
		f.busy = true
		f.feed.send(reply{Serial: f.Serial, Diverged: parted})
		if !g.Holds(divergedFetch) {
			p.fetched(f.End)
			l.review()
		}
		return
	}
	p.detach()
	f.leader, f.progress, p.fetch = l, p, f
	p.fetched(f.End)
	p.start, p.cleaned, p.excused = f.Start, f.Cleaned, false
	if f.Suspect {
		l.replica.log.ScrubSegmentAt(f.End)
	}
	f.wake()
	f.remind()
	l.review()
}

// compare finds where a follower's log parts from the leader's, if it does. Two
// logs that have the same epoch at the same offset are the same up to there,
// because each epoch had one writer.
func (l *Leader) compare(at position) *divergence {
	r := l.replica
	if at.LastEpoch == ids.NoEpoch { // it is empty, at the leader's oldest offset
		return nil
	}
	epoch, end := r.log.EndOffsetForEpoch(at.LastEpoch)
	if epoch != at.LastEpoch {
		r.set.Guard.Reach(markUnseenEpoch)
		if !r.set.Guard.Holds(epochLookup) {
			epoch = at.LastEpoch
		}
	}
	if epoch == at.LastEpoch && at.End <= end {
		return nil
	}
	return &divergence{Epoch: epoch, End: end}
}

// wake queues the fetch to be answered with records.
func (f *fetch) wake() {
	if !f.busy && !f.Full && f.End < f.leader.end {
		f.busy = true
		f.feed.queue(f)
	}
}

// remind sees that the follower hears of the leader's bounds before long, even
// if no records come to carry them.
func (f *fetch) remind() {
	if !f.busy && !f.reminded {
		f.reminded = true
		f.feed.remind(f)
	}
}

// bounds is a reply with nothing in it but the leader's bounds.
func (f *fetch) bounds() reply {
	l := f.leader
	return reply{Serial: f.Serial, HighWatermark: l.HighWatermark(), Start: l.cleaning.start, CleanedByAll: l.cleaning.byAll}
}

// records is a reply that describes a slice of the log.
func (f *fetch) records(slice log.Slice) reply {
	r, history := f.bounds(), f.leader.replica.log
	r.RecordBytes, r.Next, r.GapsBelow = slice.Section.Length, slice.NextOffset, history.GapsBelow()
	r.FarBehind = f.farBehind()
	for from := f.End; from < slice.NextOffset; {
		epoch := history.EpochForOffset(from)
		r.Epochs = append(r.Epochs, epochStart{Epoch: epoch, From: from})
		_, end := history.EndOffsetForEpoch(epoch)
		from = max(end, from+1)
	}
	return r
}

// withdraw forgets a fetch that has been replaced, or whose link is gone.
func (f *fetch) withdraw() {
	if f.progress != nil {
		f.progress.detach()
	}
}

package console

import (
	"cmp"
	"slices"
	"time"

	"quipu/core/api/monitor"
	"quipu/core/base/ids"
	"quipu/core/delivery"
	"quipu/core/storage/record"
	"quipu/node/internal/survey"
)

const (
	// latestLetters is how many waiting letters the page shows.
	latestLetters = 20
	// tailOffsets is how much of every partition's end is read before the rest of any.
	tailOffsets = 5 * latestLetters
)

// letterCount counts a dead-letter topic's letters as `quipu dlq list` does, as far as a page can read.
type letterCount struct {
	topicRow
	*letterStates
	// Waiting includes HandedOver. Each of the Unread offsets may hold one more.
	Waiting, HandedOver, Unread int64
	replayed                    int64
	// hasProgress says that some of its letters have been settled, at some time.
	hasProgress bool
	// unsettled has the offsets of each partition that are yet to be read.
	unsettled []offsetRange
	latest    latestCandidates
}

type offsetRange struct{ from, to ids.Offset }

// newLetterCount counts all that can be told without reading the topic itself.
func (r *letterStateReader) newLetterCount(topic *monitor.Topic, states survey.ReplicaStates) *letterCount {
	c := &letterCount{topicRow: r.newTopicRow(topic), hasProgress: r.hasProgress(topic)}
	c.addLogSizes(states)
	if !r.mayReadTopic(topic.Name) {
		c.letterStates = &letterStates{Unknown: "to count its letters, a user needs READ on it"}
		return c
	}
	c.letterStates = r.statesOf(topic, states, func(replays *monitor.Topic, index int, copied *record.Record, id letterID, written time.Time) {
		c.latest.offer(candidate{replays, index, *copied, topic, id, written.UnixMilli(), badge{"busy", waitingForWorker}})
	})
	for _, known := range c.Progress.Partitions {
		c.replayed += known.Replayed
	}
	for id := range c.handedOver {
		if c.Waiting, c.HandedOver = c.Waiting+1, c.HandedOver+1; int64(id.offset) < c.In(id.partition).SettledBelow {
			c.replayed-- // it has been counted as that
		}
	}
	for i := range topic.Partitions {
		bounds := states.Leader(topic.Partition(i)).Bounds
		from := min(max(bounds.LogStartOffset, ids.Offset(c.In(int32(i)).SettledBelow)), bounds.LastStableOffset)
		c.unsettled = append(c.unsettled, offsetRange{from, bounds.LastStableOffset})
		c.Unread += int64(bounds.HighWatermark - from) // what lies behind an open transaction stays unread
	}
	if c.Offsets.Partial {
		c.Unknown = "a partition has no leader that answers"
	}
	return c
}

// readBackwards counts the letters in up to that many of each partition's last offsets, among those not read yet.
func (c *letterCount) readBackwards(s *survey.Survey, budget *survey.Budget, offsets int64) {
	for i := range c.unsettled {
		left := &c.unsettled[i]
		from := max(left.from, left.to-ids.Offset(offsets))
		unread := s.Scan(monitor.Position{Partition: c.Partition(i), Offset: from}, left.to, budget, func(r *record.Record) { c.countRecord(i, r) })
		c.Unread -= int64(left.to-from) - unread
		left.to = from
	}
}

func (c *letterCount) countRecord(index int, r *record.Record) {
	id := letterID{int32(index), r.Offset}
	state, recorded := c.stateOf(id), c.In(id.partition).StateOf(int64(id.offset))
	switch {
	case c.handedOver[id] || recorded == delivery.Discarded:
		return
	case !survey.IsLetter(r):
		state = badge{"idle", noLetter}
	case recorded == delivery.Replayed:
		c.replayed++
		return
	default:
		c.Waiting++
	}
	c.latest.offer(candidate{c.Topic, index, *r, c.Topic, id, r.Timestamp, state})
}

// WaitingText is a range while some offsets are unread.
func (c *letterCount) WaitingText() string {
	switch {
	case !c.progressKnown:
		return "?"
	case c.Unknown == "" && c.Unread > 0:
		return count(c.Waiting) + " to " + count(c.Waiting+c.Unread)
	}
	return total{c.Waiting, c.Unknown != ""}.Count()
}

// ReplayedText leaves out the letters that no worker has taken yet, so it is unknown wherever those are.
func (c *letterCount) ReplayedText() string {
	if c.Unknown != "" {
		return "?"
	}
	return total{c.replayed, c.Unread > 0 && c.hasProgress}.Count()
}

// Replayable reports that `quipu dlq replay` may have something to do.
func (c *letterCount) Replayable() bool { return c.progressKnown && c.Waiting > c.HandedOver }

// compareLetterCounts puts first the topics in which most letters may wait, and then those that are unknown.
func compareLetterCounts(a, b *letterCount) int {
	return cmp.Or(cmp.Compare(b.Waiting+b.Unread, a.Waiting+a.Unread), trueFirst(a.Unknown != "", b.Unknown != ""))
}

// candidate is a waiting letter that may be among the newest. It keeps its batch in memory, which the
// page's budget bounds.
type candidate struct {
	// The record is at that index of holder, which is a replay topic if the letter has been handed over.
	holder *monitor.Topic
	index  int
	record record.Record

	topic   *monitor.Topic
	id      letterID
	written int64
	state   badge
}

// latestCandidates keeps the latestLetters newest candidates, and for a while some more.
type latestCandidates []candidate

func (l *latestCandidates) offer(c candidate) {
	if *l = append(*l, c); len(*l) >= 2*latestLetters {
		l.trim()
	}
}

// trim also sorts them, newest first.
func (l *latestCandidates) trim() {
	slices.SortStableFunc(*l, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(b.written, a.written), cmp.Compare(b.id.offset, a.id.offset))
	})
	*l = slices.Delete(*l, min(len(*l), latestLetters), len(*l))
}

func (l *latestCandidates) rows() (rows []recordRow) {
	l.trim()
	for _, c := range *l {
		row := listDetail.newRow(c.holder, c.index, &c.record)
		row.Name, row.Timestamp, row.State = nameLetter(c.topic.Name, c.id.partition, int64(c.id.offset)), c.written, c.state
		if row.Letter != nil {
			row.Letter.CopyOf = "" // which the row's name says
		}
		rows = append(rows, row)
	}
	return rows
}

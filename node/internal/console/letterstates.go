package console

import (
	"maps"
	"slices"
	"time"

	"quipu/core/api/monitor"
	"quipu/core/base/ids"
	"quipu/core/delivery"
	"quipu/core/protocol/auth"
	"quipu/core/storage/record"
	"quipu/net/deadletter"
	"quipu/node/internal/survey"
)

const (
	// A page may read this much to learn the letters' states, and as much again to count letters.
	letterReads, letterBytes = 400, 32 << 20
	// letterReadTimeout ends all that reading well within the time that a request has.
	letterReadTimeout = 8 * time.Second
	// letterRefreshFactor slows a page that does it.
	letterRefreshFactor = 5
)

func (req *pageRequest) newLetterBudget() *survey.Budget {
	return &survey.Budget{Reads: letterReads, Bytes: letterBytes, Deadline: req.Began.Add(letterReadTimeout)}
}

// letterStateReader finds out whether dead letters are waiting, replayed or discarded. It reads the
// topics and offsets that `quipu dlq list` reads, under the same ACLs.
type letterStateReader struct {
	*pageRequest
	budget *survey.Budget
	all    deadletter.AllProgress
	// unknown says why all is nil.
	unknown string
}

func (req *pageRequest) newLetterStateReader() *letterStateReader {
	r := &letterStateReader{pageRequest: req, budget: req.newLetterBudget()}
	if !req.mayReadTopic(deadletter.ProgressTopic) {
		r.unknown = "to tell which letters wait, a user needs READ on " + deadletter.ProgressTopic
	} else if all, whole := req.LetterProgress(r.budget); whole {
		r.all = all
	} else if r.budget.Spent() {
		r.unknown = deadletter.ProgressTopic + " is too long to read here"
	} else {
		r.unknown = deadletter.ProgressTopic + " has no leader that answers"
	}
	return r
}

func (r *letterStateReader) hasProgress(topic *monitor.Topic) bool {
	return r.all[deadletter.ProgressPrefix(topic.Name, topic.ID)] != nil
}

// replayTopics are those that the topics' letters have been handed to, as far as the caller may read them.
func (r *letterStateReader) replayTopics(topics ...*monitor.Topic) (found []*monitor.Topic) {
	for _, topic := range topics {
		for name := range r.all.Of(deadletter.ProgressPrefix(topic.Name, topic.ID)).ReplayTopics {
			if replays := r.Topic(name); replays != nil && r.mayReadTopic(name) {
				found = append(found, replays)
			}
		}
	}
	return found
}

type letterID struct {
	partition int32
	offset    ids.Offset
}

// letterStates says which of one topic's letters are waiting, replayed or discarded.
type letterStates struct {
	*deadletter.Progress
	// handedOver has the letters that are in a replay topic, and that no worker has taken yet.
	handedOver map[letterID]bool
	// progressKnown says that Progress has been read.
	progressKnown bool
	// Unknown says why the rest may be incomplete, if it may.
	Unknown string
}

// A copyVisitor is shown a letter's copy that waits in a replay topic, with its own place and the letter's.
type copyVisitor func(replays *monitor.Topic, index int, copied *record.Record, id letterID, written time.Time)

// statesOf needs the replica states of the topic's replayTopics.
func (r *letterStateReader) statesOf(topic *monitor.Topic, states survey.ReplicaStates, visit copyVisitor) *letterStates {
	f := &letterStates{Progress: r.all.Of(deadletter.ProgressPrefix(topic.Name, topic.ID)), handedOver: map[letterID]bool{}, progressKnown: r.all != nil, Unknown: r.unknown}
	for _, name := range slices.Sorted(maps.Keys(f.ReplayTopics)) {
		replays, group := r.Topic(name), f.ReplayTopics[name]
		if !r.mayReadTopic(name) || !r.caller.May(auth.Describe, auth.Group(group)) {
			f.Unknown = "to tell which letters wait for a worker, a user needs DESCRIBE on their group and READ on its replay topics"
		} else if replays != nil && !r.scanUntaken(replays, group, states, func(index int, copied *record.Record) {
			if l, topicID := deadletter.FromReplay(survey.AsConsumed(copied)); l != nil && l.Topic == topic.Name && topicID == topic.ID {
				id := letterID{l.Partition, ids.Offset(l.Offset)}
				f.handedOver[id] = true
				visit(replays, index, copied, id, l.Timestamp)
			}
		}) {
			if f.Unknown = "a replay topic's leader, or its group's coordinator, does not answer"; r.budget.Spent() {
				f.Unknown = "more replays wait for a worker than can be read here"
			}
		}
	}
	return f
}

// scanUntaken visits a replay topic's records from its group's offsets on, and reports whether that was all of them.
func (r *letterStateReader) scanUntaken(replays *monitor.Topic, group string, states survey.ReplicaStates, visit func(index int, copied *record.Record)) (whole bool) {
	var commits map[ids.Partition]ids.Offset
	if _, filled := states.FirstNonEmpty(replays); filled {
		if r.budget.Spent() {
			return false
		}
		r.budget.Reads--
		var err error
		if commits, err = r.CommittedOffsets(group); err != nil {
			return false
		}
	}
	whole = true
	for i := range replays.Partitions {
		id := replays.Partition(i)
		leader := states.Leader(id)
		from := monitor.Position{Partition: id, Offset: max(commits[id], leader.Bounds.LogStartOffset)}
		unread := r.Scan(from, leader.Bounds.LastStableOffset, r.budget, func(copied *record.Record) { visit(i, copied) })
		whole = whole && leader.Ready && unread == 0
	}
	return whole
}

// The states of a record in a dead-letter topic, in the words of `quipu dlq show`.
const (
	waiting          = "waiting"
	waitingForWorker = "waiting for a worker"
	noLetter         = "not a dead letter"
	// settled is for a letter that is due for deletion. The progress no longer says which it was.
	settled = "replayed or discarded"
)

// stateOf gives a letter's state, or an empty badge if that is unknown.
func (f *letterStates) stateOf(id letterID) badge {
	known := f.In(id.partition)
	switch recorded, due := known.StateOf(int64(id.offset)), int64(id.offset) < known.SettledBelow; {
	case f.handedOver[id]:
		return badge{"busy", waitingForWorker}
	case !f.progressKnown || f.Unknown != "" && (due || recorded == delivery.Replayed): // it may yet wait for a worker
		return badge{}
	case due:
		return badge{"idle", settled}
	case recorded != delivery.Waiting:
		return badge{"idle", string(recorded)}
	}
	return badge{"warn", waiting}
}

// labelLetters gives the state of each letter among some rows of one topic, and reports whether that took any reading.
func (req *pageRequest) labelLetters(topic *monitor.Topic, rows []recordRow) (read bool) {
	isLetter := func(row recordRow) bool {
		return row.Letter != nil && row.Letter.CopyOf == "" && row.TxnBadge.Level == ""
	}
	if !slices.ContainsFunc(rows, isLetter) {
		return false
	}
	r := req.newLetterStateReader()
	f := r.statesOf(topic, req.ReplicaStates(r.replayTopics(topic)...), func(*monitor.Topic, int, *record.Record, letterID, time.Time) {})
	for i, row := range rows {
		if isLetter(row) {
			rows[i].State = f.stateOf(letterID{row.Partition, row.Offset})
		}
	}
	return r.budget.Reads < letterReads
}

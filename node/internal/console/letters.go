package console

import (
	"math"
	"slices"
	"strings"
	"time"

	"quipu/core/meta"
	"quipu/core/vitals"
	"quipu/net/deadletter"
	"quipu/node/internal/survey"
)

const (
	// letterTopicPrefix is what package worker, and Apache Kafka, give a dead-letter topic.
	letterTopicPrefix = "dlq."
	// A page reads this much to find dead-letter topics of other names.
	peekReads, peekBytes = 200, 32 << 20
)

type lettersPage struct {
	Topics []*letterCount
	Pager  pager
	Latest []recordRow
	// Unexamined counts the topics of other names that may yet turn out to hold dead letters.
	Unexamined int
	// Partial says that some topic's counts are not exact.
	Partial bool
}

func (v *visit) letters() (err error) {
	page := &lettersPage{}
	v.Title, v.Page, v.Refresh = "Dead letters", page, letterRefreshFactor*v.Refresh
	v.askNodes()
	var visible []*vitals.Topic
	for i := range v.Topics {
		if topic := &v.Topics[i]; v.seesTopic(topic.Name) && !meta.IsInternal(topic.Name) && topic.Name != deadletter.ProgressTopic {
			visible = append(visible, topic)
		}
	}
	positions, reader := v.Positions(visible...), v.newFateReader()
	var topics []*vitals.Topic
	topics, page.Unexamined = reader.findLetterTopics(visible, positions)
	for _, topic := range topics {
		page.Topics = append(page.Topics, reader.newLetterCount(topic, positions))
	}
	slices.SortStableFunc(page.Topics, compareLetterCounts)
	if page.Topics, page.Pager, err = paginate(v, page.Topics); err != nil {
		return err
	}
	// Every topic's end is read first, and then the shortest topic first, so that a long one keeps no other from being counted.
	budget := v.newLetterBudget()
	for _, offsets := range []int64{tailOffsets, math.MaxInt64} {
		for _, c := range slices.Backward(page.Topics) {
			c.readBackwards(v.Survey, budget, offsets)
		}
	}
	slices.SortStableFunc(page.Topics, compareLetterCounts)
	var newest latest
	for _, c := range page.Topics {
		newest, page.Partial = append(newest, c.latest...), page.Partial || c.Unknown != "" || c.Unread > 0
	}
	page.Latest = newest.rows()
	v.traceLetters(page.Latest)
	return nil
}

// findLetterTopics picks those that `quipu dlq list` would, and counts the others of which it cannot tell yet.
func (r *fateReader) findLetterTopics(topics []*vitals.Topic, positions survey.Positions) (found []*vitals.Topic, unexamined int) {
	budget := &survey.Budget{Reads: peekReads, Bytes: peekBytes, Deadline: time.Now().Add(letterTime / 4)}
	for _, topic := range topics {
		holds, known := strings.HasPrefix(topic.Name, letterTopicPrefix) || r.hasNotesOn(topic), true
		if !holds && r.readsTopic(topic.Name) {
			holds, known = positions.StartsWithLetter(topic, budget)
		}
		if holds {
			found = append(found, topic)
		} else if !known {
			unexamined++
		}
	}
	return found, unexamined
}

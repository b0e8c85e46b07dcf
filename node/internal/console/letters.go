package console

import (
	"math"
	"slices"
	"strings"
	"time"

	"quipu/core/api/monitor"
	"quipu/core/cluster/meta"
	"quipu/net/deadletter"
	"quipu/node/internal/survey"
)

const (
	// A page reads this much to find dead-letter topics of other names.
	peekReads, peekBytes = 200, 32 << 20
)

type lettersPage struct {
	Topics []*letterCount
	Pager  pager
	Latest []recordRow
	// Head is that of Topics.
	Head, LatestHead []heading
	// Unexamined counts the topics of other names that may yet turn out to hold dead letters.
	Unexamined int
	// Partial says that some topic's counts are not exact.
	Partial bool
}

func (req *pageRequest) buildLettersPage() (err error) {
	page := &lettersPage{}
	req.Title, req.Page, req.Refresh = "Dead letters", page, letterRefreshFactor*req.Refresh
	req.askNodeStatuses()
	var visible []*monitor.Topic
	for i := range req.Topics {
		if topic := &req.Topics[i]; req.mayDescribeTopic(topic.Name) && !meta.IsInternal(topic.Name) && topic.Name != deadletter.ProgressTopic {
			visible = append(visible, topic)
		}
	}
	states, reader := req.ReplicaStates(visible...), req.newLetterStateReader()
	var topics []*monitor.Topic
	topics, page.Unexamined = reader.findLetterTopics(visible, states)
	for _, topic := range topics {
		page.Topics = append(page.Topics, reader.newLetterCount(topic, states))
	}
	slices.SortStableFunc(page.Topics, compareLetterCounts)
	if _, err = sortRows(req, "sort", page.Topics, letterTopicColumns()); err != nil {
		return err
	}
	if page.Topics, page.Pager, err = paginate(req, page.Topics); err != nil {
		return err
	}
	slices.SortStableFunc(page.Topics, compareLetterCounts)
	// Every topic's end is read first, and then the shortest topic first, so that a long one keeps no other from being counted.
	budget := req.newLetterBudget()
	for _, offsets := range []int64{tailOffsets, math.MaxInt64} {
		for _, c := range slices.Backward(page.Topics) {
			c.readBackwards(req.Survey, budget, offsets)
		}
	}
	slices.SortStableFunc(page.Topics, compareLetterCounts)
	page.Head, _ = sortRows(req, "sort", page.Topics, letterTopicColumns()) // again, now that they are counted
	var newest latestCandidates
	for _, c := range page.Topics {
		newest, page.Partial = append(newest, c.latest...), page.Partial || c.Unknown != "" || c.Unread > 0
	}
	page.Latest = newest.rows()
	req.checkLetterSources(page.Latest)
	page.LatestHead, err = sortRows(req, "letters", page.Latest, letterColumns())
	return err
}

// findLetterTopics picks those that `quipu dlq list` would, and counts the others of which it cannot tell yet.
func (r *letterStateReader) findLetterTopics(topics []*monitor.Topic, states survey.ReplicaStates) (found []*monitor.Topic, unexamined int) {
	budget := &survey.Budget{Reads: peekReads, Bytes: peekBytes, Deadline: time.Now().Add(letterReadTimeout / 4)}
	for _, topic := range topics {
		holds, known := strings.HasPrefix(topic.Name, deadletter.DefaultTopicPrefix) || r.hasProgress(topic), true
		if !holds && r.mayReadTopic(topic.Name) {
			holds, known = states.StartsWithLetter(topic, budget)
		}
		if holds {
			found = append(found, topic)
		} else if !known {
			unexamined++
		}
	}
	return found, unexamined
}

package console

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"quipu/core/auth"
	"quipu/core/ids"
	"quipu/core/meta"
	"quipu/core/record"
	"quipu/core/vitals"
	"quipu/node/internal/survey"
)

const (
	// These are what package worker, and Apache Kafka, give a dead letter.
	letterTopicPrefix, letterHeaderPrefix = "dlq.", "__dlq.errors."
	// The page looks into maxPeeks topics of other names, and takes letters from maxLetterLogs partitions.
	maxPeeks, maxLetterLogs = 50, 20
	// latestLetters is how many it shows.
	latestLetters = 20
)

// letter is what a dead letter's headers say of its failure.
type letter struct {
	Topic, Group                string
	Partition, Offset, Attempts int64
	Reason                      text
}

func isLetterHeader(h record.RecordHeader) bool { return strings.HasPrefix(h.Key, letterHeaderPrefix) }

// newLetter gives nil for a record that is no dead letter.
func newLetter(headers []record.RecordHeader, reasonBytes int) *letter {
	field := func(name string) []byte {
		if i := slices.IndexFunc(headers, func(h record.RecordHeader) bool { return h.Key == letterHeaderPrefix+name }); i >= 0 {
			return headers[i].Value
		}
		return nil
	}
	word := func(name string) string {
		value := field(name)
		return string(value[:min(len(value), nameBytes)])
	}
	number := func(name string) int64 {
		n, _ := strconv.ParseInt(word(name), 10, 64) // anyone can write these headers
		return n
	}
	if field("topic") == nil {
		return nil
	}
	return &letter{word("topic"), word("group"), number("partition"), number("offset"), number("delivery.count"), newText(field("message"), reasonBytes)}
}

type lettersPage struct {
	Topics []topicRow
	Pager  pager
	Latest []recordRow
	// Partial says that some partition was not read.
	Partial bool
}

func (v *visit) letters() (err error) {
	page := &lettersPage{}
	v.Title, v.Page, v.Refresh = "Dead letters", page, 5*v.Refresh // it reads many logs
	var named, others []*vitals.Topic
	for i := range v.Topics {
		switch topic := &v.Topics[i]; {
		case !v.seesTopic(topic.Name) || meta.IsInternal(topic.Name):
		case strings.HasPrefix(topic.Name, letterTopicPrefix):
			named = append(named, topic)
		case v.caller.May(auth.Read, auth.Topic(topic.Name)) && len(others) < maxPeeks:
			others = append(others, topic)
		}
	}
	if named, page.Pager, err = paginate(v, named); err != nil {
		return err
	}
	positions := v.Positions(slices.Concat(named, others)...)
	others = slices.DeleteFunc(others, func(topic *vitals.Topic) bool { return page.Pager.First > 1 || !v.startsWithLetter(topic, positions) })
	var readings []*reading
	for _, topic := range append(named, others...) {
		row := weigh(topic, positions)
		page.Topics, page.Partial = append(page.Topics, row), page.Partial || !row.Whole
		if v.caller.May(auth.Read, auth.Topic(topic.Name)) {
			readings = append(readings, logsOf(topic, positions, maxLetterLogs+1-len(readings))...)
		}
	}
	for i, r := range readings {
		r.next = max(r.next, r.bounds.HighWatermark-ids.Offset(r.records))
		if i == maxLetterLogs || v.read(r) != nil {
			page.Partial = true
		}
		page.Latest = append(page.Latest, slices.DeleteFunc(r.rows, func(row recordRow) bool { return row.Letter == nil || row.Fate.Level != "" })...)
	}
	slices.SortFunc(page.Latest, func(a, b recordRow) int {
		return cmp.Or(cmp.Compare(b.Timestamp, a.Timestamp), cmp.Compare(b.Offset, a.Offset))
	})
	page.Latest = page.Latest[:min(len(page.Latest), latestLetters)]
	return nil
}

// logsOf prepares to read, from their starts, up to limit of a topic's partitions that hold something.
func logsOf(topic *vitals.Topic, positions survey.Positions, limit int) (readings []*reading) {
	for i := 0; i < len(topic.Partitions) && len(readings) < limit; i++ {
		if bounds := positions.Leader(partitionOf(topic, i)).Bounds; bounds.Start < bounds.HighWatermark {
			readings = append(readings, &reading{detail: listed, topic: topic, index: i, bounds: bounds, next: bounds.Start})
		}
	}
	return readings
}

func (v *visit) startsWithLetter(topic *vitals.Topic, positions survey.Positions) bool {
	return slices.ContainsFunc(logsOf(topic, positions, 1), func(r *reading) bool {
		r.records = 1
		return v.read(r) == nil && len(r.rows) > 0 && r.rows[0].Letter != nil
	})
}

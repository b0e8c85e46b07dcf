package console

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"quipu/core/api/monitor"
	"quipu/core/base/ids"
	"quipu/core/protocol/auth"
	"quipu/core/storage/record"
	"quipu/net/filter"
	"quipu/net/timetext"
	"quipu/node/internal/survey"
)

const (
	// One page of a search makes up to searchReads, of searchBytes in all, for searchTime.
	searchReads, searchBytes, searchTime = 4000, 256 << 20, 2 * time.Second
	// maxSearchBytes bounds a key or a text, which every link on the page repeats.
	maxSearchBytes = 4 << 10
)

// searchForm is what has been typed into the form.
type searchForm struct{ Topic, Key, Text, From, Until, Partition string }

type searchPage struct {
	survey.Findings[recordRow]
	Form searchForm
	// Mistake is what is wrong with the form. Nothing has been searched then.
	Mistake string
	Head    []heading
	// Resumed says that earlier pages have searched a part.
	Resumed bool
	// Range spells out the times, which may have been typed as ages.
	Range string
	// Next and Restart are links. Next is empty if nothing is left.
	Next, Restart string
	Notices       []string
}

// buildSearchPage shows the next matches in a topic. A mistake in the form is answered with the form.
func (req *pageRequest) buildSearchPage(name string) error {
	topic, err := req.findTopic(name, auth.Read)
	if err != nil {
		return err
	}
	get := req.query.Get
	page := &searchPage{Form: searchForm{name, get("key"), get("text"), get("from"), get("until"), get("partition")}, Resumed: get("resume") != ""}
	req.Refresh, req.Page = 0, page
	wanted, filterErr := page.Form.filter(req.Began.UTC())
	from, last, placeErr := req.searchedPartitions(topic)
	if err := errors.Join(filterErr, placeErr); err != nil {
		page.Mistake, req.status = err.Error(), http.StatusBadRequest
		return nil
	}
	states := req.ReplicaStates(topic)
	search := survey.Search[recordRow]{
		Topic: topic, Last: last, Filter: wanted, Limit: pageRecords, Leader: states.Leader, ReadPage: req.ReadPage,
		Budget: &survey.Budget{Reads: searchReads, Bytes: searchBytes, Deadline: time.Now().Add(searchTime)},
		NewRow: func(partition int, r *record.Record) recordRow {
			row := listDetail.newRow(topic, partition, r)
			if row.Searched = true; r.Offset >= states.Leader(topic.Partition(partition)).Bounds.LastStableOffset {
				row.TxnBadge = badge{"warn", "not yet stable"}
			}
			return row
		},
	}
	page.Findings = search.Run(from)
	page.describe(req, wanted)
	req.checkLetterSources(page.Rows)
	req.labelLetters(topic, page.Rows)
	page.Head, err = sortRows(req, "sort", page.Rows, recordColumns(true))
	return err
}

func (f searchForm) filter(now time.Time) (*filter.Filter, error) {
	if len(f.Key) > maxSearchBytes || len(f.Text) > maxSearchBytes {
		return nil, fmt.Errorf("a key or a text may have up to %s; quipu consume takes longer ones", size(maxSearchBytes))
	}
	wanted := &filter.Filter{}
	if f.Key != "" {
		wanted.SetKey(f.Key)
	}
	if f.Text != "" {
		wanted.SetText(f.Text)
	}
	var fromErr, untilErr error
	wanted.From, fromErr = parseSearchTime("from", f.From, now)
	wanted.Until, untilErr = parseSearchTime("until", f.Until, now)
	if err := errors.Join(fromErr, untilErr); err != nil {
		return nil, err
	} else if !wanted.Until.IsZero() && wanted.Until.UnixMilli() <= wanted.From.UnixMilli() {
		return nil, fmt.Errorf("until, %s, must be later than from, %s", moment(wanted.Until.UnixMilli()), moment(wanted.From.UnixMilli()))
	}
	return wanted, nil
}

// parseSearchTime gives the zero time for a box that is left empty.
func parseSearchTime(name, text string, now time.Time) (time.Time, error) {
	if strings.TrimSpace(text) == "" {
		return time.Time{}, nil
	}
	at, ok := timetext.ParseTime(text, now)
	if !ok {
		return at, fmt.Errorf("%s must be a time (2026-01-31 09:30, in UTC) or how long ago (15m, 2h, 7d), not %.40q", name, text)
	}
	return time.UnixMilli(max(at.UnixMilli(), 0)), nil
}

// searchedPartitions gives where the search starts or goes on, and its last partition.
func (req *pageRequest) searchedPartitions(topic *monitor.Topic) (from survey.Cursor, last int, err error) {
	only, err := req.numberParameter("partition", -1)
	first, last := 0, len(topic.Partitions)-1
	if err != nil {
		return from, 0, err
	} else if only > int64(last) {
		return from, 0, fmt.Errorf("%s has %s, numbered from 0", topic.Name, plural(len(topic.Partitions), "partition"))
	} else if only >= 0 {
		first, last = int(only), int(only)
	}
	if req.query.Get("resume") == "" {
		return survey.Cursor{Next: first}, last, nil
	}
	from, ok := parseCursor(req.query.Get("resume"), topic.ID, first, last)
	if !ok {
		return from, 0, errors.New("the link does not go on with a search of this topic, which may have been deleted and made again: search anew")
	}
	return from, last, nil
}

// formatCursor writes TOPIC_NEXT_PARTITION.OFFSET_PARTITION.OFFSET and so on.
func formatCursor(c *survey.Cursor, topic ids.Topic) string {
	parts := []string{topic.String(), strconv.Itoa(c.Next)}
	for _, place := range c.Begun {
		parts = append(parts, fmt.Sprintf("%d.%d", place.Partition, place.Offset))
	}
	return strings.Join(parts, "_")
}

// parseCursor takes only what formatCursor could have written for those partitions.
func parseCursor(text string, topic ids.Topic, first, last int) (c survey.Cursor, ok bool) {
	parts := strings.Split(text, "_")
	if len(parts) < 2 || len(parts) > 2+survey.SearchWidth {
		return c, false
	}
	c.Next, _ = strconv.Atoi(parts[1]) // what does not parse is written differently below
	for _, part := range parts[2:] {
		var place survey.Place
		if _, err := fmt.Sscanf(part, "%d.%d", &place.Partition, &place.Offset); err != nil || place.Partition < first || place.Offset < 0 {
			return c, false
		}
		c.Begun, first = append(c.Begun, place), place.Partition+1
	}
	return c, 0 <= first && first <= c.Next && c.Next <= last+1 && formatCursor(&c, topic) == text
}

// describe adds the links and what is said around the rows.
func (page *searchPage) describe(req *pageRequest, wanted *filter.Filter) {
	page.Restart = req.link("resume", "")
	// An age would mean another time on each page, so the links of this one have the time itself.
	for _, bound := range []struct {
		name string
		at   time.Time
	}{{"from", wanted.From}, {"until", wanted.Until}} {
		if !bound.at.IsZero() {
			req.query.Set(bound.name, moment(bound.at.UnixMilli()))
			page.Range += fmt.Sprintf(" %s %s", bound.name, moment(bound.at.UnixMilli()))
		}
	}
	if page.Rest != nil {
		page.Next = req.link("resume", formatCursor(page.Rest, req.Topic(page.Form.Topic).ID))
	}
	for _, failure := range page.Failed {
		page.Notices = append(page.Notices, fmt.Sprintf("Partition %d could not be searched: %v. Searching on tries it again.", failure.Partition, failure.Err))
	}
	for _, place := range page.Skipped {
		page.Notices = append(page.Notices, fmt.Sprintf("From offset %s on, partition %d has batches that are over %s or cannot be read. They were not searched: quipu consume reads larger ones.",
			count(int64(place.Offset)), place.Partition, size(survey.MaxInflated)))
	}
	if more := len(page.Notices) - maxNotices; more > 0 {
		page.Notices = append(page.Notices[:maxNotices], fmt.Sprintf("And likewise in %s.", plural(more, "more partition")))
	}
}

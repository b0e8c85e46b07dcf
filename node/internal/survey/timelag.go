package survey

import (
	"cmp"
	"slices"
	"time"

	"quipu/core/api/monitor"
	"quipu/core/base/ids"
)

// firstRecordTTL is how long a record's timestamp is reused. Within one leader epoch
// only compaction can make it wrong, by removing the record.
const firstRecordTTL = time.Minute

type placeInEpoch struct {
	monitor.Position
	epoch ids.LeaderEpoch
}

// FirstRecords asks the leaders for the first record at or after each place. Each
// leader does only so much for one question, so give the places that matter most first.
// The outcome of the others is unknown.
func (s *Survey) FirstRecords(places []monitor.Position) map[monitor.Position]monitor.FirstRecord {
	found, questions := map[monitor.Position]monitor.FirstRecord{}, map[ids.Node]monitor.Query{}
	for _, place := range places {
		leader := s.leader(place.Partition)
		if _, asked := found[place]; !asked && leader != ids.NoNode && len(questions[leader].FirstRecords) < monitor.MaxLookups {
			found[place], questions[leader] = monitor.FirstRecord{}, monitor.Query{FirstRecords: append(questions[leader].FirstRecords, place)}
		}
	}
	for leader, answer := range s.askEach(questions) {
		asked := questions[leader].FirstRecords
		for i := range min(len(asked), len(answer.FirstRecords)) {
			found[asked[i]] = answer.FirstRecords[i]
		}
	}
	return found
}

// MeasureTimeLags fills in the groups' TimeLag from the timestamp of each partition's first unread
// record. Timestamps are cached, so a stalled group costs one read. If there are too many to read, the
// greatest lags go first.
func (s *Survey) MeasureTimeLags(groups ...Group) {
	var unread []*Progress
	for _, g := range groups {
		for i := range g.Progress {
			switch p := &g.Progress[i]; {
			case !p.Known:
			case p.Lag == 0:
				p.Timed = true
			default:
				first, cached := s.surveyor.firstRecords.get(s.Began, s.nextInEpoch(p))
				if cached && (first.Outcome != monitor.NoRecord || first.Offset >= p.End) {
					p.setTimeLag(first, s.Began)
				} else {
					unread = append(unread, p)
				}
			}
		}
	}
	slices.SortStableFunc(unread, func(a, b *Progress) int { return cmp.Compare(b.Lag, a.Lag) })
	places := make([]monitor.Position, len(unread))
	for i, p := range unread {
		places[i] = p.nextPlace()
	}
	found := s.FirstRecords(places)
	for _, p := range unread {
		if first := found[p.nextPlace()]; first.Outcome != monitor.Unknown {
			s.surveyor.firstRecords.put(s.Began, s.nextInEpoch(p), first)
			p.setTimeLag(first, s.Began)
		}
	}
}

// nextPlace is the offset that the group would read next.
func (p *Progress) nextPlace() monitor.Position {
	return monitor.Position{Partition: p.Partition, Offset: p.next}
}

func (s *Survey) nextInEpoch(p *Progress) placeInEpoch {
	return placeInEpoch{p.nextPlace(), s.partition(p.Partition).LeaderEpoch}
}

// setTimeLag counts a transaction's marker as no work, as `quipu group describe` does.
func (p *Progress) setTimeLag(first monitor.FirstRecord, now time.Time) {
	switch {
	case first.Outcome == monitor.NoRecord:
		p.Timed = true
	case first.Outcome == monitor.Found && first.Timestamp >= 0:
		p.TimeLag, p.Timed = time.Duration(max(now.UnixMilli()-first.Timestamp, 0))*time.Millisecond, true
	}
}

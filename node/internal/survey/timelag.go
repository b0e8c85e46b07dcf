package survey

import (
	"cmp"
	"slices"
	"time"

	"quipu/core/ids"
	"quipu/core/vitals"
)

// firstRecordLife is how long a record's timestamp is reused. Within one leader epoch
// only compaction can make it wrong, by removing the record.
const firstRecordLife = time.Minute

type placeInEpoch struct {
	vitals.Place
	epoch ids.LeaderEpoch
}

// FirstRecords asks the leaders for the first record at or after each place. Each
// leader does only so much for one question, so give the places that matter most first.
// The outcome of the others is unknown.
func (s *Survey) FirstRecords(places []vitals.Place) map[vitals.Place]vitals.FirstRecord {
	found, questions := map[vitals.Place]vitals.FirstRecord{}, map[ids.Node]vitals.Question{}
	for _, place := range places {
		leader := s.leader(place.Partition)
		if _, asked := found[place]; !asked && leader != ids.NoNode && len(questions[leader].FirstRecords) < vitals.MaxLookups {
			found[place], questions[leader] = vitals.FirstRecord{}, vitals.Question{FirstRecords: append(questions[leader].FirstRecords, place)}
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

// MeasureTimeLags fills in the groups' TimeLag. A group that has stopped costs nothing after the
// first time, and where there is too much to read, the greatest lags come first.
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
				if cached && (first.Outcome != vitals.NoRecord || first.Offset >= p.End) {
					p.setTimeLag(first, s.Began)
				} else {
					unread = append(unread, p)
				}
			}
		}
	}
	slices.SortStableFunc(unread, func(a, b *Progress) int { return cmp.Compare(b.Lag, a.Lag) })
	places := make([]vitals.Place, len(unread))
	for i, p := range unread {
		places[i] = p.next()
	}
	found := s.FirstRecords(places)
	for _, p := range unread {
		if first := found[p.next()]; first.Outcome != vitals.Unknown {
			s.surveyor.firstRecords.put(s.Began, s.nextInEpoch(p), first)
			p.setTimeLag(first, s.Began)
		}
	}
}

// next is where the group would read on.
func (p *Progress) next() vitals.Place {
	return vitals.Place{Partition: p.Partition, Offset: p.End - ids.Offset(p.Lag)}
}

func (s *Survey) nextInEpoch(p *Progress) placeInEpoch {
	return placeInEpoch{p.next(), s.partition(p.Partition).LeaderEpoch}
}

// setTimeLag counts a transaction's marker as no work, as `quipu group describe` does.
func (p *Progress) setTimeLag(first vitals.FirstRecord, now time.Time) {
	switch {
	case first.Outcome == vitals.NoRecord:
		p.Timed = true
	case first.Outcome == vitals.Found && first.Timestamp >= 0:
		p.TimeLag, p.Timed = time.Duration(max(now.UnixMilli()-first.Timestamp, 0))*time.Millisecond, true
	}
}

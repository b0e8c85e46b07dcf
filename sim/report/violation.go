package report

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"quipu/core/base/ids"
	"quipu/invariants"
)

// maxCauses is how many events are listed under a violation. The trace has the rest.
const maxCauses = 10

// placeViolation places a violation in the timeline. A checker gives its evidence as a
// sentence, so the time and the partition are read from that.
func (r *Recorder) placeViolation(broken *invariants.Violation) error {
	t := &r.timeline
	v := &Violation{Promise: broken.Promise, Detail: broken.Detail, At: lastTimeIn(broken.Detail, t.End)}
	t.Violation = v
	// The trace knows a partition by its plain name, which a later one may share.
	var name string
	concerned := t.Partitions
	for _, p := range t.Partitions {
		plain, _, _ := strings.Cut(p.Name, " ")
		if len(plain) >= len(name) && mentions(v.Detail, plain) && p.Roles[0].At <= v.At {
			name, v.Partition, concerned = plain, p.Name, []*Partition{p}
		}
	}
	v.Causes = t.causes(v.At, concerned)
	if broken.Draw == nil {
		return nil
	}
	var page strings.Builder
	if err := broken.Draw(&page); err != nil {
		return fmt.Errorf("drawing the history: %w", err)
	}
	v.Porcupine = strings.Replace(page.String(), "\n      render(data)\n", renderWhenShown, 1)
	return nil
}

// renderWhenShown takes the place of the last line of porcupine's script. That
// measures its labels, and a frame has no layout yet when its scripts first run.
// The frame opens at the first step that cannot be taken.
const renderWhenShown = `
function renderWhenShown() {
  if (!innerWidth || !document.body.offsetWidth) return setTimeout(renderWhenShown, 30)
  render(data)
  const invalid = document.querySelector('.linearization-invalid')
  if (invalid) scrollTo(invalid.getBoundingClientRect().left - innerWidth * 0.7, 0)
}
renderWhenShown()
`

var timePattern = regexp.MustCompile(`\b(?:at|by|to) ([0-9][0-9.hmµn]*s)\b`)

// lastTimeIn finds the latest moment of the run that a text speaks of, or gives its end.
func lastTimeIn(text string, end time.Duration) time.Duration {
	var last time.Duration
	for _, match := range timePattern.FindAllStringSubmatch(text, -1) {
		if at, err := time.ParseDuration(match[1]); err == nil && at <= end {
			last = max(last, at)
		}
	}
	if last == 0 {
		return end
	}
	return last
}

// mentions tells "orders-1" from "orders-12" and "old-orders-1".
func mentions(text, name string) bool {
	return slices.Contains(strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(" \n:;,()=\"", r) }), name)
}

// causes picks the faults that are in force at a moment, and fills up with the
// last of the earlier faults, restarts, and changes to the partitions.
func (t *Timeline) causes(at time.Duration, partitions []*Partition) []Event {
	var past, lasting []Event
	for _, lane := range slices.Concat(t.Nodes, t.Clients) {
		for _, s := range lane.Spans {
			fault := Event{At: s.From, Who: FaultSource, Text: lane.Name + ": " + s.Text}
			switch {
			case s.Kind == Running && s.From > 0:
				past = append(past, Event{At: s.From, Who: lane.Name, Text: "starts"})
			case s.Kind == Fault && s.From < at && at <= s.To:
				fault.Text += ", still in force"
				lasting = append(lasting, fault)
			case s.Kind == Fault:
				past = append(past, fault)
			}
		}
	}
	for _, p := range partitions {
		for _, roles := range p.Roles[1:] {
			past = append(past, Event{At: roles.At, Who: MetadataSource, Text: p.Name + " " + roles.Change})
		}
		past = append(past, truncationEvents(p)...)
	}
	past = slices.DeleteFunc(past, func(e Event) bool { return e.At > at })
	lasting = lastOf(lasting, maxCauses/2)
	return lastOf(append(lasting, lastOf(past, maxCauses-len(lasting))...), maxCauses)
}

// lastOf puts events in order, and keeps the last few.
func lastOf(events []Event, few int) []Event {
	slices.SortStableFunc(events, func(a, b Event) int { return cmp.Compare(a.At, b.At) })
	return events[max(len(events)-few, 0):]
}

// truncationEvents tells of each time that one of a partition's logs got shorter.
func truncationEvents(p *Partition) (told []Event) {
	for _, r := range p.Replicas {
		var before ids.Offset
		for _, s := range r.States {
			var end ids.Offset
			if len(s.Log) > 0 {
				end = s.Log[len(s.Log)-1].To
			}
			if end < before {
				told = append(told, Event{At: s.At, Who: r.Node, Text: fmt.Sprintf("now ends %s at offset %d, down from %d", p.Name, end, before)})
			}
			before = end
		}
	}
	return told
}

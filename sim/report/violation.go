package report

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"quipu/core/ids"
	"quipu/invariants"
)

// maxCauses is how many events are listed under a violation. The story has the rest.
const maxCauses = 12

// explain places a violation in the timeline. A checker gives its evidence as a
// sentence, so the time and the partition are read from that.
func (r *Recorder) explain(broken *invariants.Violation) error {
	t := &r.timeline
	v := &Violation{Promise: broken.Promise, Detail: broken.Detail, At: lastTimeIn(broken.Detail, t.End)}
	t.Violation = v
	// The story knows a partition by its plain name, which a later one may share.
	var name string
	concerned := &Partition{}
	for _, p := range t.Partitions {
		plain, _, _ := strings.Cut(p.Name, " ")
		if len(plain) >= len(name) && mentions(v.Detail, plain) && p.Roles[0].At <= v.At {
			name, v.Partition, concerned = plain, p.Name, p
		}
	}
	v.Causes = append(causes(t.Events, v.At, name), cuts(concerned, v.At)...)
	slices.SortStableFunc(v.Causes, func(a, b Event) int { return cmp.Compare(a.At, b.At) })
	v.Causes = v.Causes[max(len(v.Causes)-maxCauses, 0):]
	if broken.Draw == nil {
		return nil
	}
	var page strings.Builder
	if err := broken.Draw(&page); err != nil {
		return fmt.Errorf("drawing the history: %w", err)
	}
	v.Porcupine = page.String()
	return nil
}

var moments = regexp.MustCompile(`\b(?:at|by|to) ([0-9][0-9.hmµn]*s)\b`)

// lastTimeIn finds the latest moment of the run that a text speaks of, or gives its end.
func lastTimeIn(text string, end time.Duration) time.Duration {
	var last time.Duration
	for _, match := range moments.FindAllStringSubmatch(text, -1) {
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

// causes picks, from the events up to a moment, the last faults, starts of a
// process, and changes to the partition, or to any if none is named.
func causes(events []Event, at time.Duration, partition string) (picked []Event) {
	for _, e := range slices.Backward(events) {
		if len(picked) == maxCauses {
			break
		}
		struck := e.Who == FaultTeller && !strings.HasSuffix(e.Text, "is mended")
		restarted := e.Text == "starts" && e.At > 0
		changed := e.Who == MetadataTeller && (partition == "" || mentions(e.Text, partition))
		if e.At <= at && (struck || restarted || changed) {
			picked = append(picked, e)
		}
	}
	slices.Reverse(picked)
	return picked
}

// cuts tells of each time, up to a moment, that one of a partition's logs got shorter.
func cuts(p *Partition, at time.Duration) (told []Event) {
	for _, r := range p.Replicas {
		var before ids.Offset
		for _, s := range r.States {
			var end ids.Offset
			if len(s.Log) > 0 {
				end = s.Log[len(s.Log)-1].To
			}
			if end < before && s.At <= at {
				told = append(told, Event{At: s.At, Who: r.Node, Text: fmt.Sprintf("loses the end of its log, from %d back to %d", before, end)})
			}
			before = end
		}
	}
	return told
}

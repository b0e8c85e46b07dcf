package invariants

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestEachBrokenPromiseOfAWorkerIsNamed(t *testing.T) {
	done, dead := Entry{Message: Message{Key: "done"}}, Entry{Message: Message{Key: "dead"}}
	inTransaction := func(value string, end EntryKind) []Entry {
		return []Entry{{Message: Message{Key: "done", Value: value}, Transactional: true}, {Kind: end}}
	}
	for name, c := range map[string]struct {
		mode    DeliveryMode
		job     Job
		outputs []Entry
		want    string
	}{
		"a skip under at-most-once":     {AtMostOnce, Job{}, nil, ""},
		"a repeat under at-most-once":   {AtMostOnce, Job{Runs: 2}, []Entry{done}, PromiseNeverRunTwice},
		"a repeat under at-least-once":  {AtLeastOnce, Job{Runs: 2}, []Entry{done, done}, ""},
		"a skip under at-least-once":    {AtLeastOnce, Job{Runs: 1}, nil, PromiseEveryInputEnds},
		"only an aborted output":        {ExactlyOnce, Job{Runs: 1}, inTransaction("1", AbortMarker), PromiseEveryInputEnds},
		"an aborted and a committed":    {ExactlyOnce, Job{Runs: 2}, append(inTransaction("1", AbortMarker), inTransaction("2", CommitMarker)...), ""},
		"two committed outputs":         {ExactlyOnce, Job{Runs: 2}, append(inTransaction("1", CommitMarker), inTransaction("2", CommitMarker)...), PromiseEndsOnce},
		"a run beside another":          {AtLeastOnce, Job{Runs: 1, Overlapped: true}, []Entry{done}, PromiseOneAtATime},
		"a dead letter in its time":     {AtLeastOnce, Job{Runs: 3, Failures: 3}, []Entry{dead}, ""},
		"a dead letter too soon":        {AtLeastOnce, Job{Runs: 2, Failures: 2}, []Entry{dead}, PromiseAttemptsBeforeDeadLetter},
		"a killer blamed in its time":   {AtLeastOnce, Job{Runs: 4, RunningCheckpoints: 3}, []Entry{dead}, ""},
		"a bystander blamed for deaths": {AtLeastOnce, Job{Runs: 4, RunningCheckpoints: 2}, []Entry{dead}, PromiseAttemptsBeforeDeadLetter},
	} {
		c.job.OutputKey, c.job.DeadLetterKey = "done", "dead"
		d := &Deliveries{Mode: c.mode, Attempts: 3, Jobs: []Job{c.job}, Outputs: []*History{{Final: &Read{Entries: c.outputs}}}}
		got := ""
		if v := d.Check(); v != nil {
			got = v.Promise
		}
		if diff := cmp.Diff(c.want, got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestEachBrokenPromiseOfAReplayIsNamed(t *testing.T) {
	// The letter at offset 0 is to be replayed, that at 1 discarded, and that at 2 has not been reached.
	letters := &History{Final: &Read{Entries: []Entry{{Offset: 0}, {Offset: 1}, {Offset: 2}}}}
	copyOf := func(letter int, value string, end EntryKind) []Entry {
		return []Entry{{Message: Message{Key: fmt.Sprint(letter), Value: value}, Transactional: true}, {Kind: end}}
	}
	once := copyOf(0, "a", CommitMarker)
	for name, c := range map[string]struct {
		copies []Entry
		ended  bool
		want   string
	}{
		"one copy":                    {once, true, ""},
		"an aborted copy beside it":   {slices.Concat(copyOf(0, "b", AbortMarker), once), true, ""},
		"a copy of a later letter":    {slices.Concat(once, copyOf(2, "b", CommitMarker)), true, ""},
		"only an aborted copy":        {copyOf(0, "a", AbortMarker), true, PromiseReplayedOnce},
		"two copies":                  {slices.Concat(once, copyOf(0, "b", CommitMarker)), true, PromiseReplayedOnce},
		"a copy of a discarded one":   {slices.Concat(once, copyOf(1, "b", CommitMarker)), true, PromiseReplayedOnce},
		"a copy of no letter":         {slices.Concat(once, copyOf(7, "b", CommitMarker)), true, PromiseReplayedOnce},
		"a copy that no worker takes": {once, false, PromiseEveryInputEnds},
	} {
		d := &Deliveries{Outputs: []*History{letters}, Replays: &Replays{
			DeadLetters: letters, Copies: []*History{{Final: &Read{Entries: c.copies}}}, ReplayedBefore: 2,
			Discarded: func(letter int64) bool { return letter == 1 }, CopyKey: func(letter int64) string { return fmt.Sprint(letter) },
			Job: func(Position) Job { return Job{OutputKey: "done", DeadLetterKey: "dead"} },
		}}
		if c.ended {
			d.Outputs = append(d.Outputs, &History{Final: &Read{Entries: []Entry{{Message: Message{Key: "done"}}}}})
		}
		got := ""
		if v := d.Check(); v != nil {
			got = v.Promise
		}
		if diff := cmp.Diff(c.want, got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

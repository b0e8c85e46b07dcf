package workers

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"quipu/invariants/history"
)

func TestEachBrokenPromiseOfAWorkerIsNamed(t *testing.T) {
	done, dead := history.Entry{Message: history.Message{Key: "done"}}, history.Entry{Message: history.Message{Key: "dead"}}
	inTransaction := func(value string, end history.EntryKind) []history.Entry {
		return []history.Entry{{Message: history.Message{Key: "done", Value: value}, Transactional: true}, {Kind: end}}
	}
	for name, c := range map[string]struct {
		mode    Mode
		job     Job
		outputs []history.Entry
		want    string
	}{
		"a skip under at-most-once":                         {AtMostOnce, Job{}, nil, ""},
		"a repeat under at-most-once":                       {AtMostOnce, Job{Runs: 2}, []history.Entry{done}, PromiseNeverRunTwice},
		"a repeat under at-least-once":                      {AtLeastOnce, Job{Runs: 2}, []history.Entry{done, done}, ""},
		"a skip under at-least-once":                        {AtLeastOnce, Job{Runs: 1}, nil, PromiseEveryInputEnds},
		"only an aborted output":                            {ExactlyOnce, Job{Runs: 1}, inTransaction("1", history.AbortMarker), PromiseEveryInputEnds},
		"an aborted and a committed":                        {ExactlyOnce, Job{Runs: 2}, append(inTransaction("1", history.AbortMarker), inTransaction("2", history.CommitMarker)...), ""},
		"two committed outputs":                             {ExactlyOnce, Job{Runs: 2}, append(inTransaction("1", history.CommitMarker), inTransaction("2", history.CommitMarker)...), PromiseEndsOnce},
		"a run beside another":                              {AtLeastOnce, Job{Runs: 1, Overlapped: true}, []history.Entry{done}, PromiseOneAtATime},
		"a dead letter after its attempts":                  {AtLeastOnce, Job{Runs: 3, Failures: 3}, []history.Entry{dead}, ""},
		"a dead letter too soon":                            {AtLeastOnce, Job{Runs: 2, Failures: 2}, []history.Entry{dead}, PromiseAttemptsBeforeDeadLetter},
		"a record that crashes workers, after its attempts": {AtLeastOnce, Job{Runs: 4, RunningCheckpoints: 3}, []history.Entry{dead}, ""},
		"a record blamed for other crashes":                 {AtLeastOnce, Job{Runs: 4, RunningCheckpoints: 2}, []history.Entry{dead}, PromiseAttemptsBeforeDeadLetter},
	} {
		c.job.OutputKey, c.job.DeadLetterKey = "done", "dead"
		d := &History{Mode: c.mode, Attempts: 3, Jobs: []Job{c.job}, Outputs: []*history.Partition{{Final: &history.Read{Entries: c.outputs}}}}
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
	letters := &history.Partition{Final: &history.Read{Entries: []history.Entry{{Offset: 0}, {Offset: 1}, {Offset: 2}}}}
	copyOf := func(letter int, value string, end history.EntryKind) []history.Entry {
		return []history.Entry{{Message: history.Message{Key: fmt.Sprint(letter), Value: value}, Transactional: true}, {Kind: end}}
	}
	once := copyOf(0, "a", history.CommitMarker)
	for name, c := range map[string]struct {
		copies []history.Entry
		ended  bool
		want   string
	}{
		"one copy":                    {once, true, ""},
		"an aborted copy beside it":   {slices.Concat(copyOf(0, "b", history.AbortMarker), once), true, ""},
		"a copy of a later letter":    {slices.Concat(once, copyOf(2, "b", history.CommitMarker)), true, ""},
		"only an aborted copy":        {copyOf(0, "a", history.AbortMarker), true, PromiseReplayedOnce},
		"two copies":                  {slices.Concat(once, copyOf(0, "b", history.CommitMarker)), true, PromiseReplayedOnce},
		"a copy of a discarded one":   {slices.Concat(once, copyOf(1, "b", history.CommitMarker)), true, PromiseReplayedOnce},
		"a copy of no letter":         {slices.Concat(once, copyOf(7, "b", history.CommitMarker)), true, PromiseReplayedOnce},
		"a copy that no worker takes": {once, false, PromiseEveryInputEnds},
	} {
		d := &History{Outputs: []*history.Partition{letters}, Replays: &Replays{
			DeadLetters: letters, Copies: []*history.Partition{{Final: &history.Read{Entries: c.copies}}}, ReplayedBefore: 2,
			Discarded: func(letter int64) bool { return letter == 1 }, CopyKey: func(letter int64) string { return fmt.Sprint(letter) },
			Job: func(history.Position) Job { return Job{OutputKey: "done", DeadLetterKey: "dead"} },
		}}
		if c.ended {
			d.Outputs = append(d.Outputs, &history.Partition{Final: &history.Read{Entries: []history.Entry{{Message: history.Message{Key: "done"}}}}})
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

package invariants

import (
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
		"a repeat under at-most-once":   {AtMostOnce, Job{Runs: 2}, []Entry{done}, NeverRepeated},
		"a repeat under at-least-once":  {AtLeastOnce, Job{Runs: 2}, []Entry{done, done}, ""},
		"a skip under at-least-once":    {AtLeastOnce, Job{Runs: 1}, nil, EveryInputEnds},
		"only an aborted output":        {ExactlyOnce, Job{Runs: 1}, inTransaction("1", AbortMarker), EveryInputEnds},
		"an aborted and a committed":    {ExactlyOnce, Job{Runs: 2}, append(inTransaction("1", AbortMarker), inTransaction("2", CommitMarker)...), ""},
		"two committed outputs":         {ExactlyOnce, Job{Runs: 2}, append(inTransaction("1", CommitMarker), inTransaction("2", CommitMarker)...), EndsOnce},
		"a dead letter in its time":     {AtLeastOnce, Job{Runs: 3, Failures: 3}, []Entry{dead}, ""},
		"a dead letter too soon":        {AtLeastOnce, Job{Runs: 2, Failures: 2}, []Entry{dead}, OnlyGuiltyBlame},
		"a killer blamed in its time":   {AtLeastOnce, Job{Runs: 4, Announced: 3}, []Entry{dead}, ""},
		"a bystander blamed for deaths": {AtLeastOnce, Job{Runs: 4, Announced: 2}, []Entry{dead}, OnlyGuiltyBlame},
	} {
		c.job.Done, c.job.Dead = "done", "dead"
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

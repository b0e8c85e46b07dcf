package groups

import (
	"testing"
	"time"

	"quipu/invariants/history"
)

func span(call, ret time.Duration) history.Span { return history.Span{Call: call, Return: ret} }

func offset(n int64) history.Position { return history.Position{Partition: "p", Offset: n} }

// validHistory has a member hand a partition to a static one, which then restarts.
func validHistory() *History {
	a, b, b2 := Membership{MemberID: "a", Epoch: 1}, Membership{"b", "host", 2}, Membership{"b2", "host", 2}
	p := []string{"p"}
	return &History{
		Name:        "g",
		Assignments: []Assignment{{a, 10, p}, {b, 50, p}, {a, 55, p}, {b2, 90, p}},
		Commits: []*OffsetCommit{
			{span(20, 25), offset(1), "first", OutcomeOK, a, false},
			{span(30, 35), offset(2), "late", OutcomeUnknown, a, false},
			{span(60, 65), offset(9), "zombie", OutcomeFailed, a, false},
			{span(70, 75), offset(3), "last", OutcomeOK, b, false},
			{span(80, 85), offset(4), "lost", OutcomeUnknown, b, false},
		},
		Fetches: []OffsetFetch{
			{span(11, 12), offset(-1), "", "r"},
			{span(40, 41), offset(1), "first", "r"},
			{span(51, 52), offset(2), "late", "r"},
			{span(100, 101), offset(3), "last", "r"},
		},
		Processed:       []Processing{{offset(0), "a", 15}, {offset(1), "a", 26}, {offset(2), "a", 56}, {offset(2), "b", 57}},
		MustBeProcessed: []history.Position{offset(0), offset(1), offset(2)},
	}
}

func TestEachWrongHistoryBreaksItsPromise(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*History)
		want   string
	}{
		"a valid history":                     {func(*History) {}, ""},
		"a generation used twice":             {func(h *History) { h.Assignments[1].Epoch = 1 }, PromiseOneOwner},
		"two instances in an epoch":           {func(h *History) { h.Assignments[3].InstanceID = "other" }, PromiseOneOwner},
		"a zombie's commit":                   {func(h *History) { h.Commits[2].Outcome = OutcomeOK }, PromiseFencedCannotCommit},
		"a replaced run's commit":             {func(h *History) { h.Commits[3].Span = span(95, 96) }, PromiseFencedCannotCommit},
		"a refused commit shown":              {func(h *History) { h.Fetches[3].Offset, h.Fetches[3].Metadata = 9, "zombie" }, PromiseOnlyCommitsAreFetched},
		"an invented offset":                  {func(h *History) { h.Fetches[3].Offset, h.LossAllowed = 7, true }, PromiseOnlyCommitsAreFetched},
		"a commit shown before it":            {func(h *History) { h.Fetches[0].Offset, h.Fetches[0].Metadata = 3, "last" }, PromiseOnlyCommitsAreFetched},
		"a lost commit":                       {func(h *History) { h.Fetches[3].Offset, h.Fetches[3].Metadata = -1, "" }, PromiseOffsetsLinearizable},
		"a lost commit where loss is allowed": {func(h *History) { h.Fetches[3].Offset, h.Fetches[3].Metadata, h.LossAllowed = -1, "", true }, ""},
		"an expired commit":                   {func(h *History) { h.Fetches[3].Offset, h.Fetches[3].Metadata, h.Commits[3].Expires = -1, "", true }, ""},
		"one that expired unseen":             {func(h *History) { h.Fetches[3].Offset, h.Fetches[3].Metadata, h.Commits[4].Expires = -1, "", true }, ""},
		"a refused one cannot expire":         {func(h *History) { h.Fetches[3].Offset, h.Fetches[3].Metadata, h.Commits[2].Expires = -1, "", true }, PromiseOffsetsLinearizable},
		"a deleted offset shown":              {func(h *History) { h.Deletions = []*OffsetDeletion{{span(90, 91), EveryPartition, OutcomeOK}} }, PromiseOffsetsLinearizable},
		"a deletion of unknown outcome":       {func(h *History) { h.Deletions = []*OffsetDeletion{{span(90, 91), "p", OutcomeUnknown}} }, ""},
		"an offset that goes back":            {func(h *History) { h.Fetches[1].Span = span(53, 54) }, PromiseOffsetsLinearizable},
		"a skipped record":                    {func(h *History) { h.Processed = h.Processed[1:] }, PromiseAtLeastOnce},
		"a repeated record":                   {func(h *History) { h.CommitsBeforeProcessing = true }, PromiseAtMostOnce},
		"a skip, committing first":            {func(h *History) { h.CommitsBeforeProcessing, h.Processed = true, h.Processed[1:3] }, ""},
	} {
		h := validHistory()
		c.change(h)
		violation, undecided := h.Check()
		if got := violation; undecided || (got == nil) != (c.want == "") || got != nil && got.Promise != c.want {
			t.Errorf("%s: got %v (undecided: %v), want %q", name, got, undecided, c.want)
		}
	}
}

func TestASearchOfOffsetsThatRunsOutIsNoPass(t *testing.T) {
	if violation, undecided := validHistory().checkLinearizable(0); violation != nil || !undecided {
		t.Errorf("got %v, undecided %v", violation, undecided)
	}
}

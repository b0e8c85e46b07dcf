package invariants

import "testing"

// soundGroup has a member hand a partition to a static one, which then restarts.
func soundGroup() *GroupHistory {
	a, b, b2 := Membership{MemberID: "a", Epoch: 1}, Membership{"b", "host", 2}, Membership{"b2", "host", 2}
	p := []string{"p"}
	return &GroupHistory{
		Name:        "g",
		Assignments: []Assignment{{a, 10, p}, {b, 50, p}, {a, 55, p}, {b2, 90, p}},
		Commits: []*OffsetCommit{
			{Span{20, 25}, Position{"p", 1}, "first", OutcomeOK, a, false},
			{Span{30, 35}, Position{"p", 2}, "late", OutcomeUnknown, a, false},
			{Span{60, 65}, Position{"p", 9}, "zombie", OutcomeFailed, a, false},
			{Span{70, 75}, Position{"p", 3}, "last", OutcomeOK, b, false},
			{Span{80, 85}, Position{"p", 4}, "lost", OutcomeUnknown, b, false},
		},
		Fetches: []OffsetFetch{
			{Span{11, 12}, Position{"p", -1}, "", "r"},
			{Span{40, 41}, Position{"p", 1}, "first", "r"},
			{Span{51, 52}, Position{"p", 2}, "late", "r"},
			{Span{100, 101}, Position{"p", 3}, "last", "r"},
		},
		Processed:       []Processing{{Position{"p", 0}, "a", 15}, {Position{"p", 1}, "a", 26}, {Position{"p", 2}, "a", 56}, {Position{"p", 2}, "b", 57}},
		MustBeProcessed: []Position{{"p", 0}, {"p", 1}, {"p", 2}},
	}
}

func TestEachGroupCheckerCatchesItsFault(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*GroupHistory)
		want  string
	}{
		"a sound history":              {func(*GroupHistory) {}, ""},
		"a generation used twice":      {func(h *GroupHistory) { h.Assignments[1].Epoch = 1 }, PromiseOneOwner},
		"two instances in an epoch":    {func(h *GroupHistory) { h.Assignments[3].InstanceID = "other" }, PromiseOneOwner},
		"a zombie's commit":            {func(h *GroupHistory) { h.Commits[2].Outcome = OutcomeOK }, PromiseFencedCannotCommit},
		"a replaced run's commit":      {func(h *GroupHistory) { h.Commits[3].Span = Span{95, 96} }, PromiseFencedCannotCommit},
		"a refused commit shown":       {func(h *GroupHistory) { h.Fetches[3].Offset, h.Fetches[3].Metadata = 9, "zombie" }, PromiseOnlyCommitsAreFetched},
		"an invented offset":           {func(h *GroupHistory) { h.Fetches[3].Offset, h.LossAllowed = 7, true }, PromiseOnlyCommitsAreFetched},
		"a commit shown before it":     {func(h *GroupHistory) { h.Fetches[0].Offset, h.Fetches[0].Metadata = 3, "last" }, PromiseOnlyCommitsAreFetched},
		"a lost commit":                {func(h *GroupHistory) { h.Fetches[3].Offset, h.Fetches[3].Metadata = -1, "" }, PromiseOffsetsLinearizable},
		"a lost commit after disaster": {func(h *GroupHistory) { h.Fetches[3].Offset, h.Fetches[3].Metadata, h.LossAllowed = -1, "", true }, ""},
		"an expired commit":            {func(h *GroupHistory) { h.Fetches[3].Offset, h.Fetches[3].Metadata, h.Commits[3].Expires = -1, "", true }, ""},
		"one that expired unseen":      {func(h *GroupHistory) { h.Fetches[3].Offset, h.Fetches[3].Metadata, h.Commits[4].Expires = -1, "", true }, ""},
		"a refused one cannot expire":  {func(h *GroupHistory) { h.Fetches[3].Offset, h.Fetches[3].Metadata, h.Commits[2].Expires = -1, "", true }, PromiseOffsetsLinearizable},
		"a deleted offset shown":       {func(h *GroupHistory) { h.Deletions = []*OffsetDeletion{{Span{90, 91}, EveryPartition, OutcomeOK}} }, PromiseOffsetsLinearizable},
		"a deletion in doubt":          {func(h *GroupHistory) { h.Deletions = []*OffsetDeletion{{Span{90, 91}, "p", OutcomeUnknown}} }, ""},
		"an offset that goes back":     {func(h *GroupHistory) { h.Fetches[1].Span = Span{53, 54} }, PromiseOffsetsLinearizable},
		"a skipped record":             {func(h *GroupHistory) { h.Processed = h.Processed[1:] }, PromiseAtLeastOnce},
		"a repeated record":            {func(h *GroupHistory) { h.CommitsBeforeProcessing = true }, PromiseAtMostOnce},
		"a skip, committing first":     {func(h *GroupHistory) { h.CommitsBeforeProcessing, h.Processed = true, h.Processed[1:3] }, ""},
	} {
		h := soundGroup()
		c.spoil(h)
		violation, undecided := h.Check()
		if got := violation; undecided || (got == nil) != (c.want == "") || got != nil && got.Promise != c.want {
			t.Errorf("%s: got %v (undecided: %v), want %q", name, got, undecided, c.want)
		}
	}
}

func TestASearchOfOffsetsThatRunsOutIsNoPass(t *testing.T) {
	if violation, undecided := soundGroup().linearizable(0); violation != nil || !undecided {
		t.Errorf("got %v, undecided %v", violation, undecided)
	}
}

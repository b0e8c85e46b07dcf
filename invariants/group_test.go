package invariants

import "testing"

// soundGroup has a member hand a partition to a static one, which then restarts.
func soundGroup() *GroupHistory {
	a, b, b2 := Claim{Member: "a", Epoch: 1}, Claim{"b", "host", 2}, Claim{"b2", "host", 2}
	p := []string{"p"}
	return &GroupHistory{
		Name:   "g",
		Grants: []Grant{{a, 10, p}, {b, 50, p}, {a, 55, p}, {b2, 90, p}},
		Commits: []*OffsetCommit{
			{Span{20, 25}, Place{"p", 1}, "first", Committed, a, false},
			{Span{30, 35}, Place{"p", 2}, "late", MayHaveCommitted, a, false},
			{Span{60, 65}, Place{"p", 9}, "zombie", RefusedCommit, a, false},
			{Span{70, 75}, Place{"p", 3}, "last", Committed, b, false},
			{Span{80, 85}, Place{"p", 4}, "lost", MayHaveCommitted, b, false},
		},
		Fetches: []OffsetFetch{
			{Span{11, 12}, Place{"p", -1}, "", "r"},
			{Span{40, 41}, Place{"p", 1}, "first", "r"},
			{Span{51, 52}, Place{"p", 2}, "late", "r"},
			{Span{100, 101}, Place{"p", 3}, "last", "r"},
		},
		Processed: []Processing{{Place{"p", 0}, "a", 15}, {Place{"p", 1}, "a", 26}, {Place{"p", 2}, "a", 56}, {Place{"p", 2}, "b", 57}},
		Due:       []Place{{"p", 0}, {"p", 1}, {"p", 2}},
	}
}

func TestEachGroupCheckerCatchesItsFault(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*GroupHistory)
		want  string
	}{
		"a sound history":              {func(*GroupHistory) {}, ""},
		"a generation used twice":      {func(h *GroupHistory) { h.Grants[1].Epoch = 1 }, OneOwner},
		"two instances in an epoch":    {func(h *GroupHistory) { h.Grants[3].Instance = "other" }, OneOwner},
		"a zombie's commit":            {func(h *GroupHistory) { h.Commits[2].Outcome = Committed }, FencedCannotCommit},
		"a replaced run's commit":      {func(h *GroupHistory) { h.Commits[3].Span = Span{95, 96} }, FencedCannotCommit},
		"a refused commit shown":       {func(h *GroupHistory) { h.Fetches[3].Offset, h.Fetches[3].Note = 9, "zombie" }, OnlyCommitsAreShown},
		"an invented offset":           {func(h *GroupHistory) { h.Fetches[3].Offset, h.Lossy = 7, true }, OnlyCommitsAreShown},
		"a commit shown before it":     {func(h *GroupHistory) { h.Fetches[0].Offset, h.Fetches[0].Note = 3, "last" }, OnlyCommitsAreShown},
		"a lost commit":                {func(h *GroupHistory) { h.Fetches[3].Offset, h.Fetches[3].Note = -1, "" }, OffsetsLinearizable},
		"a lost commit after disaster": {func(h *GroupHistory) { h.Fetches[3].Offset, h.Fetches[3].Note, h.Lossy = -1, "", true }, ""},
		"an expired commit":            {func(h *GroupHistory) { h.Fetches[3].Offset, h.Fetches[3].Note, h.Commits[3].Expires = -1, "", true }, ""},
		"one that expired unseen":      {func(h *GroupHistory) { h.Fetches[3].Offset, h.Fetches[3].Note, h.Commits[4].Expires = -1, "", true }, ""},
		"a refused one cannot expire":  {func(h *GroupHistory) { h.Fetches[3].Offset, h.Fetches[3].Note, h.Commits[2].Expires = -1, "", true }, OffsetsLinearizable},
		"a deleted offset shown":       {func(h *GroupHistory) { h.Deletions = []*OffsetDeletion{{Span{90, 91}, EveryPartition, Committed}} }, OffsetsLinearizable},
		"a deletion in doubt":          {func(h *GroupHistory) { h.Deletions = []*OffsetDeletion{{Span{90, 91}, "p", MayHaveCommitted}} }, ""},
		"an offset that goes back":     {func(h *GroupHistory) { h.Fetches[1].Span = Span{53, 54} }, OffsetsLinearizable},
		"a skipped record":             {func(h *GroupHistory) { h.Processed = h.Processed[1:] }, AllProcessed},
		"a repeated record":            {func(h *GroupHistory) { h.CommitsFirst = true }, NoneProcessedTwice},
		"a skip, committing first":     {func(h *GroupHistory) { h.CommitsFirst, h.Processed = true, h.Processed[1:3] }, ""},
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

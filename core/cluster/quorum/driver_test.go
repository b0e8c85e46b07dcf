package quorum

import (
	"testing"

	pb "go.etcd.io/raft/v3/raftpb"
)

func TestOnlyTheNextStoredEntryIsApplied(t *testing.T) {
	const applied, appliedTerm = 5, 2
	for name, test := range map[string]struct {
		index, term, lastStored uint64
		stops                   bool
	}{
		"the next entry":     {6, 2, 6, false},
		"in a later term":    {6, 3, 9, false},
		"a repeat":           {5, 2, 9, true},
		"after a gap":        {7, 2, 9, true},
		"in an earlier term": {6, 1, 9, true},
		"not yet on disk":    {6, 2, 5, true},
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if broken := recover(); (broken != nil) != test.stops {
					t.Errorf("the panic is %v", broken)
				}
			}()
			assertAppliesNext(&pb.Entry{Index: &test.index, Term: &test.term}, applied, appliedTerm, test.lastStored)
		})
	}
}

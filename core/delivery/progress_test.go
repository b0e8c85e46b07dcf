package delivery

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"
)

// Every other offset of the test's log is a marker.
const letters, gap = 12, 2

// settleSome goes once through the log, in chunks, and settles some of the letters that wait.
func settleSome(t *rapid.T, p *Progress, states []LetterState) (stored []ProgressRecord) {
	for from := p.SettledBelow; from < letters*gap; {
		next := rapid.Int64Range(from+1, letters*gap).Draw(t, "next")
		var decisions []Decision
		for i := (from + gap - 1) / gap; i*gap < next; i++ {
			if got := p.StateOf(i * gap); got != states[i] {
				t.Fatalf("letter %d is %q, not %q", i, got, states[i])
			}
			if states[i] == Waiting {
				states[i] = rapid.SampledFrom([]LetterState{Waiting, Replayed, Discarded}).Draw(t, "state")
			}
			decisions = append(decisions, Decision{i * gap, states[i]})
		}
		records := p.Settle(from, next, decisions)
		p.Apply(records...)
		stored, from = append(stored, records...), next
	}
	return stored
}

func TestProgressKnowsEachStateAndPassesNoWaitingLetter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		inOrder := rapid.Int64Range(0, letters).Draw(t, "replayed by an earlier version")
		states, stored := make([]LetterState, letters), []ProgressRecord{{inOrderKey, fmt.Sprint(inOrder * gap)}}
		for i := range inOrder {
			states[i] = Replayed
		}
		for range 4 {
			var p Progress
			p.Apply(stored...)
			stored = append(stored, settleSome(t, &p, states)...)
			var passed, replayed int64
			for ; passed < letters && states[passed] != Waiting; passed++ {
				if states[passed] == Replayed {
					replayed++
				}
			}
			if p.SettledBelow != passed*gap || p.Replayed != replayed || passed == letters && p.OutOfOrder() > 0 {
				t.Fatalf("the states %q leave %+v", states, p)
			}
		}
	})
}

func TestADiscardedReplayNoLongerCountsAsReplayed(t *testing.T) {
	var p Progress
	p.Apply(p.Settle(0, 4, []Decision{{0, Replayed}, {1, Replayed}, {2, Waiting}, {3, Replayed}})...)
	p.Apply(p.DiscardReplayed(0, 3)...)
	if p.SettledBelow != 2 || p.Replayed != 1 || p.StateOf(2) != Waiting || p.StateOf(3) != Discarded {
		t.Errorf("got %+v", p)
	}
}

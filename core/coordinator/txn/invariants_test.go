package txn

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"quipu/core/base/codec"
	"quipu/core/cluster/rpc"
)

func TestABrokenInvariantStopsTheNode(t *testing.T) {
	inState := func(state txnState) *transition {
		return &transition{txnMetadata: txnMetadata{State: state, Current: producerEpoch{7, 3}}}
	}
	changed := func(change func(*transition)) func() {
		return func() {
			next := inState(ongoing)
			before := next.txnMetadata
			change(next)
			next.checkEpochs(&before)
		}
	}
	for name, breakIt := range map[string]func(){
		"a commit becomes an abort":       func() { inState(prepareCommit).transitionTo(completeAbort) },
		"a commit without its markers":    func() { inState(ongoing).transitionTo(completeCommit) },
		"a new transaction before them":   func() { inState(prepareAbort).transitionTo(ongoing) },
		"an open transaction expires":     func() { inState(ongoing).expire() },
		"the epoch falls":                 changed(func(t *transition) { t.Current.Epoch-- }),
		"no epoch is left to fence with":  changed(func(t *transition) { t.Current.Epoch = maxProducerEpoch + 1 }),
		"another producer id appears":     changed(func(t *transition) { t.Current.Producer++ }),
		"markers that carry an old epoch": changed(func(t *transition) { t.prepare(true); t.Current.Epoch++ }),
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.HasPrefix(got, "broken invariant") {
					t.Errorf("got %s", got)
				}
			}()
			breakIt()
		})
	}
}

func TestPeerMessagesAreEncodedAsInTheFirstRelease(t *testing.T) {
	header := rpc.Header{CorrelationID: 9}
	for want, message := range map[string]any{
		"a10109":           &peerRequest{Header: header},
		"a301090281000305": &peerResponse{Header: header, Codes: []int16{0}, CoordinatorEpoch: 5},
	} {
		if got := hex.EncodeToString(codec.Marshal(message)); got != want {
			t.Errorf("%T is %s, want %s", message, got, want)
		}
	}
}

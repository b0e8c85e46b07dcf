package replicas_test

import (
	"testing"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
	"quipu/invariants/replicas"
)

func TestALeaderIsHeldToItsLastStableOffset(t *testing.T) {
	marker := record.BuildMarker(7, 0, record.Marker{Commit: true}, 1000)
	marker.Assign(4, 0)
	open := entryOf(record.Header{Attributes: record.Transactional, Producer: 7}, 2, 0, "k=open")
	claims := func(highWatermark, stable ids.Offset) func(*cluster) {
		return func(c *cluster) {
			c.storeOnAll(older, newer, open, entry(3, 0, "z=1"), marker.Bytes)
			c.observe(1, 0, replicas.ReplicaState{Leading: true, HighWatermark: highWatermark, LastStableOffset: stable, WaitsFor: c.state.ISR})
		}
	}
	runScenarios(t, plain, []scenario{
		{"it stops at an open transaction", "", claims(4, 2)},
		{"it follows a committed marker", "", claims(5, 5)},
		{"it follows a marker that is only written", replicas.PromiseLastStable, claims(4, 4)},
		{"it stays behind a committed marker", replicas.PromiseLastStable, claims(5, 2)},
	})
}

package replicafetch

import (
	"testing"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
)

func TestAFollowerChecksWhatNoCRCCovers(t *testing.T) {
	type place struct {
		offset ids.Offset
		epoch  ids.LeaderEpoch
	}
	// The follower's log ends at offset 10. The leader says that epoch 2 begins at 11, and that the records end at 13.
	for _, c := range []struct {
		name      string
		batches   []place
		gapsBelow ids.Offset
		valid     bool
	}{
		{"what the leader describes", []place{{10, 1}, {11, 2}, {12, 2}}, 0, true},
		{"an offset that the follower has", []place{{9, 1}}, 0, false},
		{"a gap", []place{{10, 1}, {12, 2}}, 0, false},
		{"a gap that compaction left", []place{{10, 1}, {12, 2}}, 12, true},
		{"an offset past the end", []place{{13, 2}}, 20, false},
		{"another epoch", []place{{10, 1}, {11, 1}}, 0, false},
	} {
		var payload []byte
		for _, at := range c.batches {
			batch := record.Build(record.PlainHeader(), []record.Record{{Value: []byte("v")}})
			batch.Assign(at.offset, at.epoch)
			payload = append(payload, batch.Bytes...)
		}
		message := Responses{Partitions: []Response{{RecordBytes: len(payload), GapsBelow: c.gapsBelow, NextOffset: 13, Epochs: []EpochStart{{1, 10}, {2, 11}}}}}
		if err := message.Attach(payload); err != nil {
			t.Fatal(err)
		}
		if _, err := message.Partitions[0].Batches(10); (err == nil) != c.valid {
			t.Errorf("%s: got %v", c.name, err)
		}
	}
}

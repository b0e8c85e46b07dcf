package transactions

import (
	"quipu/invariants"
	"quipu/invariants/history"
)

// PromiseExactlyOnce is the promise that a [Pipeline] is held to.
const PromiseExactlyOnce = "each input has exactly one committed output"

// Pipeline is a consume-transform-produce workload. Its processors turn each input into one
// output in each of some topics, and commit their input offsets in the same transaction (KIP-447).
type Pipeline struct {
	// Inputs are all records that a read_committed reader finds in the input topic.
	Inputs []history.Position
	// CommittedOffsets is the group's final committed offset in each input partition.
	CommittedOffsets map[string]int64
	// Fanout is how many outputs an input has, each with a key of its own.
	Fanout int
}

// CheckPipeline requires each input below the committed offsets to have its outputs
// exactly once, and no other input to have any.
func (h *History) CheckPipeline(p *Pipeline) *invariants.Violation {
	markers, v := ReadMarkers(h.Partitions)
	if v != nil {
		return v
	}
	type output struct {
		input history.Position
		key   string
	}
	writtenIn, outputCounts := map[output]*Transaction{}, map[history.Position]int{}
	for _, tx := range h.Transactions {
		for _, r := range tx.Records {
			if r.Input == (history.Position{}) || !markers.isCommitted(r.Message) {
				continue
			}
			o := output{r.Input, r.Message.Key}
			if other := writtenIn[o]; other != nil {
				return invariants.Broken(PromiseExactlyOnce, "offset %d of %s was processed by %s, and again by %s", r.Input.Offset, r.Input.Partition, other.Name, tx.Name)
			}
			if offset := p.CommittedOffsets[r.Input.Partition]; r.Input.Offset >= offset {
				return invariants.Broken(PromiseExactlyOnce, "offset %d of %s was processed by %s, but the group's offset is %d", r.Input.Offset, r.Input.Partition, tx.Name, offset)
			}
			writtenIn[o] = tx
			outputCounts[r.Input]++
		}
	}
	for _, input := range p.Inputs {
		if offset := p.CommittedOffsets[input.Partition]; input.Offset < offset && outputCounts[input] != p.Fanout {
			return invariants.Broken(PromiseExactlyOnce, "offset %d of %s has %d outputs of %d, and the group's offset is %d",
				input.Offset, input.Partition, outputCounts[input], p.Fanout, offset)
		}
	}
	return nil
}

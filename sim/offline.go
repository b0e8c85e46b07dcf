package sim

import (
	"fmt"
	"slices"

	"quipu/core/base/ids"
	"quipu/core/storage/offline"
	"quipu/core/storage/record"
	"quipu/sim/cluster"
	"quipu/sim/fault"
)

// PromiseVerifies is the promise of "quipu log verify" about a stopped node's files.
const PromiseVerifies = "after a clean stop, log verify finds no record lost"

// placedBatch is a batch that has records, and where it lies in its file.
type placedBatch struct {
	base     ids.Offset
	file     string
	position int64
	size     int
}

// checkOfflineTools runs the code of "quipu log verify" on one log, as the run has left it.
// It then flips a bit in one batch, and runs that of "quipu log repair".
func (r *run) checkOfflineTools() {
	random := r.world.Rand("verify")
	n := r.cluster.Nodes[random.IntN(len(r.cluster.Nodes))]
	if r.failed() || !r.faults.Status(n.ID).StoppedCleanly {
		return
	}
	inventory, err := offline.Inspect(n.Disk().Mount(nil), ".")
	if err != nil {
		r.violate(PromiseVerifies, "node %d: %v", n.ID, err)
		return
	}
	if len(inventory.Logs) == 0 {
		return
	}
	r.checked(CheckOfflineTools)
	folder := inventory.Logs[random.IntN(len(inventory.Logs))]
	before, lost, err := listBatches(folder)
	if err != nil || len(lost) > 0 {
		r.violate(PromiseVerifies, "node %d, %s: %+v %v", n.ID, folder.Path, lost, err)
	} else if len(before) > 0 {
		damaged := before[random.IntN(len(before))]
		n.Storage.FlipBit(damaged.file, int(damaged.position)+damaged.size-1)
		if why := checkRepair(n, inventory, folder, before, damaged.base); why != "" {
			r.violate(fault.PromiseRepairs, "node %d, with a bit flipped at offset %d in %s: %s", n.ID, damaged.base, damaged.file, why)
		}
	}
}

// listBatches gives a log's batches, and the findings that cost records.
func listBatches(folder *offline.Log) (batches []placedBatch, lost []offline.Finding, err error) {
	findings, err := folder.Walk(func(b *record.Batch, file string, position int64) error {
		if b.Count > 0 {
			batches = append(batches, placedBatch{b.BaseOffset, file, position, len(b.Bytes)})
		}
		return nil
	})
	return batches, slices.DeleteFunc(findings, func(f offline.Finding) bool { return f.NextOffset == f.Offset }), err
}

// checkRepair repairs a log with one damaged batch, and says what went wrong, or gives "".
func checkRepair(n *cluster.Node, inventory *offline.Inventory, folder *offline.Log, before []placedBatch, damaged ids.Offset) string {
	findings, _, err := inventory.Repair(folder, n.Wall())
	reported := func(offset ids.Offset) bool {
		return slices.ContainsFunc(findings, func(f offline.Finding) bool { return f.Offset <= offset && offset < f.NextOffset })
	}
	if err != nil || !reported(damaged) {
		return fmt.Sprintf("the repair reports %+v %v", findings, err)
	}
	if inventory, err = offline.Inspect(n.Disk().Mount(nil), folder.Path); err != nil {
		return err.Error()
	}
	after, lost, err := listBatches(inventory.Logs[0])
	if err != nil || len(lost) > 0 {
		return fmt.Sprintf("afterwards, verify finds %+v %v", lost, err)
	}
	for _, b := range before {
		_, kept := slices.BinarySearchFunc(after, b.base, func(a placedBatch, base ids.Offset) int { return int(a.base - base) })
		if kept == reported(b.base) {
			return fmt.Sprintf("the batch at offset %d is there afterwards: %t; the repair reports %+v", b.base, kept, findings)
		}
	}
	return ""
}

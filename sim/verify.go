package sim

import (
	"fmt"
	"slices"

	"quipu/core/base/ids"
	"quipu/core/storage/log"
	"quipu/core/storage/record"
	"quipu/disk/simdisk"
)

// The promises of the tools that work on a stopped node's files.
const (
	PromiseVerifies = "after a clean stop, log verify finds no record lost"
	PromiseRepairs  = "log verify finds a flipped bit, and log repair keeps every batch that it does not report lost"
)

// placedBatch is where a walk found a batch that has records.
type placedBatch struct {
	base     ids.Offset
	file     string
	position int64
	size     int
}

// verify runs the offline tools on one node's logs, as the run has left them.
func (r *run) verify() {
	random := r.world.Rand("verify")
	n := r.nodes[random.IntN(len(r.nodes))]
	if r.failed() || !n.synced {
		return
	}
	inventory, err := n.inspect(".")
	if err != nil {
		r.violate(PromiseVerifies, "node %d: %v", n.id, err)
		return
	}
	if len(inventory.Logs) == 0 {
		return
	}
	folder := inventory.Logs[random.IntN(len(inventory.Logs))]
	before, lost, err := walk(folder)
	if err != nil || len(lost) > 0 {
		r.violate(PromiseVerifies, "node %d, %s: %+v %v", n.id, folder.Path, lost, err)
	} else if len(before) > 0 {
		victim := before[random.IntN(len(before))]
		n.invert(victim.file, int(victim.position)+victim.size-1)
		if why := n.repair(inventory, folder, before, victim.base); why != "" {
			r.violate(PromiseRepairs, "node %d, with a bit flipped at offset %d in %s: %s", n.id, victim.base, victim.file, why)
		}
	}
}

func (n *node) inspect(path string) (*log.Inventory, error) {
	return log.Inspect(n.Disk().Mount(func(simdisk.Operation) {}), path)
}

// walk gives a log's batches, and the findings that cost records.
func walk(folder *log.Folder) (batches []placedBatch, lost []log.Finding, err error) {
	findings, err := folder.Walk(func(b *record.Batch, file string, position int64) error {
		if b.Count > 0 {
			batches = append(batches, placedBatch{b.BaseOffset, file, position, len(b.Bytes)})
		}
		return nil
	})
	return batches, slices.DeleteFunc(findings, func(f log.Finding) bool { return f.NextOffset == f.Offset }), err
}

// repair says what went wrong in mending a log with one damaged batch, or gives "".
func (n *node) repair(inventory *log.Inventory, folder *log.Folder, before []placedBatch, damaged ids.Offset) string {
	findings, _, err := inventory.Repair(folder, n.Wall())
	reported := func(offset ids.Offset) bool {
		return slices.ContainsFunc(findings, func(f log.Finding) bool { return f.Offset <= offset && offset < f.NextOffset })
	}
	if err != nil || !reported(damaged) {
		return fmt.Sprintf("the repair reports %+v %v", findings, err)
	}
	if inventory, err = n.inspect(folder.Path); err != nil {
		return err.Error()
	}
	after, lost, err := walk(inventory.Logs[0])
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

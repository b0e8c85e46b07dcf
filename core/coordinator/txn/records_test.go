package txn

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"quipu/core/base/ids"
)

func partitionsFrom(first, count int) (all []ids.Partition) {
	for i := range count {
		all = append(all, ids.Partition{Topic: ids.Topic{1}, Index: int32(first + i)})
	}
	return all
}

func applyRandomOperation(t *rapid.T, d *transition) {
	// An error is an outcome like any other here.
	switch rapid.IntRange(0, 6).Draw(t, "request") {
	case 0:
		_ = d.initProducerID(noProducer, 1000)
	case 1:
		_ = d.endTxnV2(d.Current, rapid.Bool().Draw(t, "commit"))
	default:
		added := partitionsFrom(rapid.IntRange(0, 300).Draw(t, "first"), rapid.IntRange(1, 3*pageSize).Draw(t, "count"))
		if d.addPartitions(d.Current, added) == nil && d.verifyPartitions(d.Current, added) != nil {
			t.Fatal("what was added is not in the transaction")
		}
	}
}

// Some transitions are written and some are lost, as when an append fails.
func TestASuccessorLoadsJustWhatWasWritten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		committed, stored := txnMetadata{}, loadedRecords{}
		for now := range rapid.Int64Range(1, 30).Draw(t, "transitions") {
			d := &transition{txnMetadata: committed, now: now, spareID: ids.Producer(now)}
			if committed.State.isPrepared() {
				d.complete()
			}
			for range rapid.IntRange(0, 3).Draw(t, "requests") {
				applyRandomOperation(t, d)
			}
			if d.changed {
				d.checkEpochs(&committed)
			}
			if !d.changed || rapid.IntRange(0, 3).Draw(t, "lost") == 0 {
				continue
			}
			for _, r := range transitionRecords("id", &committed, &d.txnMetadata) {
				if err := stored.apply(r); err != nil {
					t.Fatal(err)
				}
			}
			committed = d.txnMetadata
			samePartitions := cmp.Comparer(func(a, b partitionList) bool { return slices.Equal(a.all, b.all) })
			if diff := cmp.Diff(committed, stored.metadataByID()["id"], cmp.AllowUnexported(txnMetadata{}), samePartitions); diff != "" {
				t.Fatalf("(-written +loaded):\n%s", diff)
			}
			if want := 1 + len(committed.partitions.all)/pageSize; len(stored) != want {
				t.Fatalf("the log has %d live keys, and needs %d", len(stored), want)
			}
		}
	})
}

func TestAddingPartitionsOneByOneWritesABoundedAmountForEach(t *testing.T) {
	const partitions, mostBytes = 10_000, 4000
	d := &transition{txnMetadata: txnMetadata{State: empty}}
	for i := range partitions {
		before, written := d.txnMetadata, 0
		if err := d.addPartitions(d.Current, partitionsFrom(i, 1)); err != nil {
			t.Fatal(err)
		}
		for _, r := range transitionRecords("id", &before, &d.txnMetadata) {
			written += len(r.Key) + len(r.Value)
		}
		if written > mostBytes {
			t.Fatalf("partition %d took %d bytes", i, written)
		}
	}
}

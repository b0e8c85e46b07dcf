package fuzz

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/env"
	"quipu/core/storage/datadir"
	"quipu/core/storage/log"
	"quipu/core/storage/offline"
	"quipu/core/storage/record"
	"quipu/sim/world"
)

// FuzzSegmentRecovery puts any bytes at any place in a segment whose first part
// was synced. Recovery must keep that part whole or report damage, keep only
// sound batches of the rest, and leave a log that takes appends.
func FuzzSegmentRecovery(f *testing.F) {
	batch := func(offset ids.Offset) record.Batch {
		h := record.PlainHeader()
		h.BaseOffset = offset
		return record.Build(h, []record.Record{{Value: []byte("value")}})
	}
	const syncedBatches = 2
	synced := append(batch(0).Bytes, batch(1).Bytes...)
	next, marker := batch(2).Bytes, record.BuildMarker(1, 0, record.Marker{}, 0)
	marker.Assign(3, 1)
	for _, tail := range [][]byte{nil, next, next[:30], next[:65], batch(9).Bytes, make([]byte, 100), append(batch(2).Bytes, marker.Bytes...)} {
		f.Add(uint16(len(synced)), tail)
	}
	f.Add(uint16(7), []byte{1})
	f.Add(uint16(len(synced)-3), []byte("other"))

	f.Fuzz(func(t *testing.T, position uint16, garbage []byte) {
		node := startLogNode(t)
		for range syncedBatches {
			b := batch(0)
			node.log.AppendAsLeader(&b, 0, nil)
		}
		node.stop()
		fs := node.machine.Disk().Mount(nil)
		folder := datadir.LogsFolder + "/" + node.machine.Disk().Folders(datadir.LogsFolder)[0]
		file, err := fs.Open(folder + "/00000000000000000000.log")
		if err == nil {
			err = file.WriteAt(int64(int(position)%(len(synced)+1)), garbage)
		}
		node.check(err)
		before := bytes.Clone(node.machine.Disk().Files(folder)[0].Bytes)

		node.boot()
		if intact := bytes.HasPrefix(before, synced); node.failure != nil {
			if _, isDamage := errors.AsType[*log.Damage](node.failure); intact || !isDamage || !bytes.Equal(before, node.machine.Disk().Files(folder)[0].Bytes) {
				t.Fatalf("recovery failed with %v; the synced part was intact: %v", node.failure, intact)
			}
			return
		}
		end := node.log.LogEndOffset()
		last := batch(0)
		node.log.AppendAsLeader(&last, node.log.LatestEpoch(), nil)
		node.stop()
		kept := walkLog(t, node.machine.Disk().Mount(nil))
		if old, ok := bytes.CutSuffix(kept, last.Bytes); end < syncedBatches || !ok || !bytes.HasPrefix(before, old) {
			t.Fatalf("recovery ended at offset %d, and the log holds %x", end, kept)
		}
	})
}

// walkLog gives the bytes of a data folder's only log, which must be sound.
func walkLog(t *testing.T, fs env.FS) (kept []byte) {
	inventory, err := offline.Inspect(fs, ".")
	if err != nil {
		t.Fatal(err)
	}
	findings, err := inventory.Logs[0].Walk(func(b *record.Batch, _ string, _ int64) error {
		kept = append(kept, b.Bytes...)
		return nil
	})
	if err != nil || len(findings) > 0 {
		t.Fatalf("after recovery: %v, %v", findings, err)
	}
	return kept
}

// logNode is a store with one log, on a simulated machine.
type logNode struct {
	t       *testing.T
	world   *world.World
	machine *world.Machine
	store   *log.Manager
	log     *log.Log
	failure error
}

var defaultSettings = settings.Default()

func startLogNode(t *testing.T) *logNode {
	n := &logNode{t: t, world: world.New(1)}
	t.Cleanup(n.world.Close)
	n.machine = n.world.AddMachine("n1")
	n.boot()
	return n
}

func (n *logNode) Changed()         {}
func (n *logNode) Failed(err error) { n.failure = err }

func (n *logNode) check(err error) {
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *logNode) await(condition func() bool) {
	if !n.world.RunUntil(condition, time.Minute) {
		n.t.Fatal("the store is stuck")
	}
}

func (n *logNode) boot() {
	n.store, n.log = log.NewManager(n.machine.Boot(), nil, defaultSettings), nil
	n.store.Load(1, func(_ []log.StoredLog, _ log.Evidence, err error) {
		n.check(err)
		n.log = n.store.Open(ids.Partition{}, "fuzz", defaultSettings.Topic(nil, nil), n)
	})
	n.await(func() bool { return n.log != nil && (n.log.Ready() || n.failure != nil) })
}

func (n *logNode) stop() {
	stopped := false
	n.store.Close(func(err error) {
		n.check(err)
		stopped = true
	})
	n.await(func() bool { return stopped })
	n.machine.Crash()
}

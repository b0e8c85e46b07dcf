package raftlog

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
	"pgregory.net/rapid"

	"quipu/disk/simdisk"
	"quipu/sim/world"
)

var files = Files{Log: "raft", RecoveryPoint: "point"}

// writeLog writes a file, one entry of each size to a write, and rewrites it
// wherever a size is 0. It returns how many entries were durable when it ended.
func writeLog(disk *simdisk.Disk, sizes []int) (durable uint64) {
	fs := disk.Mount(nil)
	l, err := New(fs, files)
	for _, size := range sizes {
		if err != nil {
			break
		}
		if size == 0 {
			err = l.file.replace(fs, "raft", l.contentsFrom(nil))
			continue
		}
		term := uint64(1)
		write := &pb.Message{Term: &term, Entries: []*pb.Entry{{Term: &term, Index: new(durable + 1), Data: bytes.Repeat([]byte{'x'}, size)}}}
		if err = l.file.append([]*pb.Message{write}); err == nil {
			l.applyToMemory(write)
			durable++
		}
	}
	return durable
}

func newDisk(t *rapid.T) *simdisk.Disk {
	return simdisk.New(rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)))
}

var sizes = rapid.SliceOfN(rapid.IntRange(0, 3000), 1, 8)

func TestAPowerCutIsNeverTakenForDamageAndLosesNothingSynced(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sizes := sizes.Draw(t, "sizes")
		for range 5 {
			made := newDisk(t)
			writeLog(made, nil)
			disk, writing, operation := newDisk(t), true, made.Operations()+rapid.IntRange(1, 1+4*len(sizes)).Draw(t, "operation")
			disk.AtOperation(operation, func() {
				if writing {
					disk.PowerOff()
				}
			})
			durable := writeLog(disk, sizes)
			writing = false
			disk.PowerOff()
			l, err := Open(disk.Mount(nil), nil, files)
			if err != nil {
				t.Fatalf("after a cut at operation %d: %v", operation, err)
			}
			if l.LastStoredIndex() < durable {
				t.Fatalf("a cut at operation %d left %d entries of %d", operation, l.LastStoredIndex(), durable)
			}
		}
	})
}

func TestAFlippedBitNeverSilentlyLosesAnEntry(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		disk := newDisk(t)
		durable := writeLog(disk, sizes.Draw(t, "sizes"))
		size := disk.Used() - 2*slotBytes
		if err := disk.FlipBit("raft", size-rapid.Int64Range(1, size).Draw(t, "bytes from the end")); err != nil {
			t.Fatal(err)
		}
		if l, err := Open(disk.Mount(nil), nil, files); !errors.Is(err, ErrDamaged) && (err != nil || l.LastStoredIndex() != durable) {
			t.Fatalf("the damage went unreported: %v", err)
		}
	})
}

func TestTheCommitIndexIsNeverBehindTheSnapshot(t *testing.T) {
	fs := simdisk.New(rand.New(rand.NewPCG(1, 1))).Mount(nil)
	term, index := uint64(1), uint64(142)
	f, err := createLogFile(fs, "raft", &pb.Message{Term: &term, Commit: &index, Snapshot: &pb.Snapshot{Metadata: &pb.SnapshotMetadata{Term: &term, Index: &index}}})
	if err == nil {
		err = f.append([]*pb.Message{{Term: &term, Commit: new(index - 1), Entries: []*pb.Entry{{Term: &term, Index: new(index + 1)}}}})
	}
	l, openErr := Open(fs, nil, files)
	if err := errors.Join(err, openErr); err != nil {
		t.Fatal(err)
	}
	if hard, _, _ := l.InitialState(); hard.GetCommit() != index {
		t.Errorf("Raft would refuse to start with a commit index of %d", hard.GetCommit())
	}
}

func TestALogThatWasCutShortOrPutBackIsDamaged(t *testing.T) {
	w := world.New(1)
	defer w.Close()
	machine := w.AddMachine("n1")
	disk, e := machine.Disk(), machine.Boot()
	l, err := New(disk.Mount(nil), files)
	if err != nil {
		t.Fatal(err)
	}
	l.Start(e, idleOwner{t}, 100)
	var older *simdisk.Disk
	for index := range uint64(3) {
		older = disk.Clone(nil)
		term, done := uint64(1), false
		machine.Do(func() {
			l.Write(&pb.Message{Term: &term, Entries: []*pb.Entry{{Term: &term, Index: new(index + 1)}}}, func() { done = true })
		})
		w.RunUntil(func() bool { return done }, time.Minute)
	}
	machine.PowerOff()
	for name, harm := range map[string]func(*simdisk.Disk){
		"cut short": func(d *simdisk.Disk) { d.Truncate(files.Log, len(disk.Files(".")[1].Bytes)-2*headerSize) },
		"put back":  func(d *simdisk.Disk) { d.Copy(files.Log, older, files.Log) },
	} {
		harmed := disk.Clone(nil)
		harm(harmed)
		if _, err := Open(harmed.Mount(nil), nil, files); !errors.Is(err, ErrDamaged) {
			t.Errorf("%s: Open gives %v", name, err)
		}
	}
	if l, err := Open(disk.Mount(nil), nil, files); err != nil || l.LastStoredIndex() != 3 {
		t.Errorf("unharmed, Open gives %v", err)
	}
}

// idleOwner applies nothing.
type idleOwner struct{ t *testing.T }

func (idleOwner) Applied() uint64        { return 0 }
func (idleOwner) Snapshot() *pb.Snapshot { return nil }
func (o idleOwner) Failed(err error)     { o.t.Error(err) }

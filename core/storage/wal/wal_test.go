package wal

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/datadir"
	"quipu/core/storage/segment"
	"quipu/disk/simdisk"
	"quipu/sim/world"
)

func makeRoot(t rapid.TB, fs env.FS) segment.Dir {
	root := segment.Dir{FS: fs, Path: datadir.LogsFolder}
	if err := root.Make(); err != nil {
		t.Fatal(err)
	}
	return root
}

// counter is the owner and every waiter.
type counter struct{ synced int }

func (c *counter) Complete(error)           { c.synced++ }
func (c *counter) RecordSynced(uint64, LSN) {}
func (c *counter) BlockEnded(error)         {}

func TestAScanFindsJustTheLiveFramesAfterAPowerCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := world.New(rapid.Uint64().Draw(t, "seed"))
		defer w.Close()
		machine, c := w.AddMachine("n1"), new(counter)
		contents, err := Create(makeRoot(t, machine.Disk().Mount(nil)), 7, MinCapacity)
		if err != nil {
			t.Fatal(err)
		}
		l := NewLog(machine.Boot(), nil, c)
		l.Use(contents)
		saved := l.State()
		l.Saved(saved)
		// A frame's Next is its number among all. Those up to released[p] are not to be replayed.
		var appended []Frame
		var released, savedReleased [3]ids.Offset
		t.Repeat(map[string]func(*rapid.T){
			"append": func(t *rapid.T) {
				f := Frame{Partition: ids.Partition{Index: rapid.Int32Range(0, 2).Draw(t, "partition")}, Next: ids.Offset(len(appended) + 1), Topic: rapid.StringN(0, 5, 20).Draw(t, "topic")}
				if f.Batches = bytes.Repeat([]byte{byte(f.Next)}, rapid.IntRange(1, 500).Draw(t, "size")); l.HasRoom(1, len(f.Batches)) {
					l.Append(&f, [][]byte{f.Batches}, c)
					appended = append(appended, f)
				}
			},
			"wait": func(t *rapid.T) { w.RunFor(time.Duration(rapid.IntRange(0, 3000).Draw(t, "time")) * time.Microsecond) },
			"release": func(t *rapid.T) {
				p := rapid.Int32Range(0, 2).Draw(t, "partition")
				released[p] = max(released[p], ids.Offset(rapid.IntRange(len(appended)*3/4, len(appended)).Draw(t, "up to")))
				l.Release(ids.Partition{Index: p}, released[p])
			},
			"checkpoint": func(*rapid.T) {
				saved, savedReleased = l.State(), released
				l.Saved(saved)
			},
		})
		machine.PowerOff()
		var got, want []Frame
		found, err := Scan(makeRoot(t, machine.Disk().Mount(nil)), saved, func(f *Frame) { got = append(got, f.Keep()) })
		if err != nil || found.Lost != "" {
			t.Fatalf("a power cut alone gives %q, %v", found.Lost, err)
		}
		for i, f := range appended {
			if kept := i < c.synced || len(got) > 0 && f.Next <= got[len(got)-1].Next; kept && f.Next > savedReleased[f.Partition.Index] {
				want = append(want, f)
			}
		}
		if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestTheSavedStartNeverFalls(t *testing.T) {
	l := NewLog(env.Env{}, nil, nil)
	l.Saved(State{Capacity: MinCapacity, Start: 2 * MinCapacity})
	defer func() {
		if recover() == nil {
			t.Error("an older checkpoint was taken for the latest")
		}
	}()
	l.Saved(State{Capacity: MinCapacity, Start: MinCapacity})
}

// FuzzScan gives a scan any bytes, both as they are and as the frames of a block with right CRCs.
func FuzzScan(f *testing.F) {
	f.Add(appendFrame(nil, &Frame{Topic: "orders", Next: 1}, [][]byte{[]byte("batch")}))
	f.Fuzz(func(t *testing.T, raw []byte) {
		raw = raw[:min(len(raw), MinCapacity-blockHeaderBytes)]
		root := makeRoot(t, simdisk.New(rand.New(rand.NewPCG(1, 1))).Mount(nil))
		c, err := Create(root, 7, MinCapacity)
		if err != nil {
			t.Fatal(err)
		}
		block := append(make([]byte, blockHeaderBytes), raw...)
		block = block[:len(block)&^(alignment-1)]
		c.finishHeader(block, c.end)
		for _, content := range [][]byte{raw, block} {
			if err := c.write(c.end, content); err != nil {
				t.Fatal(err)
			}
			seen := 0
			if _, err := Scan(root, c.State(), func(f *Frame) { seen += len(f.Batches) }); err != nil || seen > len(raw) {
				t.Fatalf("%d bytes of batches in %d, and %v", seen, len(raw), err)
			}
		}
	})
}

package backup

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
	"quipu/disk/objectstore"
)

type failer interface {
	Helper()
	Fatalf(string, ...any)
}

func must(t failer, err error) {
	if t.Helper(); err != nil {
		t.Fatalf("%v", err)
	}
}

func openAt(t failer, path string) *Repository {
	store, err := objectstore.Open("file://"+path, time.Minute)
	must(t, err)
	r, err := Open(context.Background(), store)
	must(t, err)
	return r
}

const testPartitions = 3

// held is each partition's batches, of one record each, from its start on.
type held [testPartitions][]string

// taking is a run with small objects and pages, and what it should come to.
type taking struct {
	*Run
	m, parent *Manifest
	want      held
}

func begin(t failer, path string, finished map[ID]held) *taking {
	r := openAt(t, path)
	run, err := r.Begin(context.Background(), time.Now())
	must(t, err)
	run.objectBytes, run.pageSections = 400, 4
	k := &taking{Run: run, m: &Manifest{Topics: []Topic{{Name: "t", ID: ids.Topic{1}, Partitions: make([]Partition, testPartitions)}}}, want: finished[run.Parent]}
	if run.Parent != "" {
		k.parent, err = r.Load(context.Background(), run.Parent)
		must(t, err)
		copy(k.m.Topics[0].Partitions, k.parent.Topics[0].Partitions)
	}
	return k
}

func (k *taking) add(t failer, index int) {
	p, header := &k.m.Topics[0].Partitions[index], record.PlainHeader()
	header.BaseOffset, p.End = p.End, p.End+1
	batch := record.Build(header, []record.Record{{Timestamp: int64(p.End), Value: fmt.Append(nil, k.ID, k.added)}})
	batch.MarkImported(0)
	_, err := k.Add(ids.Partition{Topic: ids.Topic{1}, Index: int32(index)}, batch.Bytes)
	must(t, err)
	k.want[index] = append(slices.Clip(k.want[index]), string(batch.Bytes))
}

// readAll gives what a backup has, and the first damage that reading or verifying it shows.
func readAll(r *Repository, id ID) (got held, _ error) {
	ctx := context.Background()
	m, err := r.Load(ctx, id)
	if err != nil {
		return got, err
	}
	damage, err := NewVerifier(r).Verify(ctx, m)
	if err = errors.Join(append(slices.Collect(maps.Values(damage)), err)...); err != nil {
		return got, err
	}
	for loaded, err := range r.Read(ctx, r.Sections(ctx, m, All)) {
		for _, s := range loaded {
			got[s.Index], err = append(got[s.Index], string(s.Batches)), errors.Join(err, s.Damage)
		}
		if err != nil {
			return got, err
		}
	}
	return got, nil
}

func TestEveryBackupStaysWholeThroughRunsThatOverlapOrDieAndThroughPruning(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		path, finished, runs := t.TempDir(), map[ID]held{}, [2]*taking{}
		for _, step := range rapid.SliceOfN(rapid.IntRange(0, 59), 20, 40).Draw(rt, "steps") {
			slot, index := step%2, step%testPartitions
			if runs[slot] == nil {
				runs[slot] = begin(rt, path, finished)
			}
			switch k, p := runs[slot], &runs[slot].m.Topics[0].Partitions[index]; step / 6 {
			case 0:
				must(rt, k.Finish(context.Background(), k.m, k.parent))
				finished[k.ID], runs[slot] = k.want, nil
			case 1:
				gone := len(k.want[index]) / 2
				p.Start, k.want[index] = p.Start+ids.Offset(gone), k.want[index][gone:]
			case 2:
				if *p, k.want[index] = (Partition{Since: k.Fresh()}), nil; index == 0 {
					must(rt, k.uploading.Wait())
					runs[slot] = nil
				}
			case 3:
				pruned, err := openAt(rt, path).Prune(context.Background(), time.Now().Add(time.Hour), time.Now(), false)
				must(rt, err)
				for _, id := range pruned.Backups {
					delete(finished, id)
				}
			default:
				k.add(rt, index)
			}
		}
		for _, k := range runs {
			if k != nil {
				must(rt, k.uploading.Wait())
			}
		}
		_, err := openAt(rt, path).Prune(context.Background(), time.Time{}, time.Now().Add(2*Abandoned), false)
		must(rt, err)
		r := openAt(rt, path)
		if want := slices.Sorted(maps.Keys(finished)); !slices.Equal(r.IDs, want) {
			rt.Fatalf("the backups are %v, and should be %v", r.IDs, want)
		}
		for id, want := range finished {
			if got, err := readAll(r, id); err != nil || !slices.EqualFunc(got[:], want[:], slices.Equal) {
				rt.Fatalf("backup %s has %q, and should have %q: %v", id, got, want, err)
			}
		}
		needed, err := r.neededWithout(context.Background(), nil)
		must(rt, err)
		must(rt, r.store.List(context.Background(), dataFolder, func(stored objectstore.Object) {
			if o, _, _ := parseObject(stored.Name); needed.of(o) == 0 {
				rt.Fatalf("%s is left, and no backup needs it", stored.Name)
			}
		}))
	})
}

func smallBackup(t failer, path string) *taking {
	k := begin(t, path, nil)
	for i := range 5 {
		k.add(t, i%testPartitions)
	}
	must(t, k.Finish(context.Background(), k.m, nil))
	return k
}

func TestAChangeToAnyByteIsFound(t *testing.T) {
	path := t.TempDir()
	id := smallBackup(t, path).ID
	r := openAt(t, path)
	must(t, filepath.WalkDir(path, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		whole, err := os.ReadFile(name)
		must(t, err)
		file, err := os.OpenFile(name, os.O_WRONLY, 0)
		must(t, err)
		for at := range int64(len(whole)) {
			_, err = file.WriteAt([]byte{whole[at] ^ 2}, at)
			if _, found := readAll(r, id); !errors.Is(found, ErrDamaged) && !errors.Is(found, ErrNewer) {
				t.Fatalf("byte %d of %s: %v", at, name, found)
			}
			_, undone := file.WriteAt(whole[at:at+1], at)
			must(t, errors.Join(err, undone))
		}
		return file.Close()
	}))
}

func TestARunWhoseObjectsWerePrunedWhileItWasPausedMakesNoBackup(t *testing.T) {
	path := t.TempDir()
	k := begin(t, path, nil)
	k.add(t, 0)
	k.Fresh()
	for inventory := (Inventory{}); inventory.Check(&k.rest[0]) != nil; time.Sleep(time.Millisecond) {
		inventory, _ = k.repository.Inventory(t.Context())
	}
	_, err := openAt(t, path).Prune(t.Context(), time.Time{}, time.Now().Add(2*Abandoned), false)
	must(t, err)
	if err := k.Finish(t.Context(), k.m, nil); !errors.Is(err, ErrDamaged) || openAt(t, path).Newest() != "" {
		t.Errorf("it has finished with %v", err)
	}
}

// FuzzStoredForms gives the decoders bytes whose checksums are right.
func FuzzStoredForms(f *testing.F) {
	m := &Manifest{ID: newID("", time.Now()), Topics: []Topic{{Partitions: []Partition{{End: 1, Last: &Batch{}}}}}, Index: []Page{{}}}
	_, body, _ := bytes.Cut(m.encode(), []byte("\n"))
	f.Add(body)
	f.Add(encodePage([]Section{{End: 1}}))
	f.Add(record.BuildEmpty(3, 1).Bytes)
	f.Fuzz(func(t *testing.T, data []byte) {
		if m, err := decodeManifest(append(fmt.Appendf(nil, "%s 1 %x\n", magic, sha256.Sum256(data)), data...)); err == nil {
			if again, err := decodeManifest(m.encode()); err != nil || !bytes.Equal(again.encode(), m.encode()) {
				t.Errorf("a manifest changes when it is written again: %v", err)
			}
		} else if !errors.Is(err, ErrDamaged) {
			t.Errorf("a bad manifest gives %v", err)
		}
		if sections, err := decodePage(data); err == nil {
			if again, err := decodePage(encodePage(sections)); err != nil || !slices.Equal(again, sections) {
				t.Errorf("a page changes when it is written again: %v", err)
			}
		}
		if s, _, err := describe(data); err == nil && s.Bytes != int64(len(data)) {
			t.Errorf("a section of %d bytes is described as %+v", len(data), s)
		}
	})
}

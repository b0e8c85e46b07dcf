package backup

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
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

// memory is a store. Before each call it runs meanwhile, unless that is nil, and fails the call with its error.
type memory struct {
	objects   *sync.Map
	meanwhile func() error
}

func newMemory() memory { return memory{objects: new(sync.Map)} }

func (memory) String() string { return "memory" }

func (m memory) call(work func() error) error {
	if m.meanwhile != nil {
		if err := m.meanwhile(); err != nil {
			return err
		}
	}
	return work()
}

func (m memory) Put(_ context.Context, name string, data []byte) error {
	return m.call(func() error { m.objects.Store(name, slices.Clone(data)); return nil })
}

func (m memory) Delete(_ context.Context, name string) error {
	return m.call(func() error { m.objects.Delete(name); return nil })
}

func (m memory) ReadAt(_ context.Context, name string, offset int64, into []byte) error {
	return m.call(func() error {
		data, found := m.objects.Load(name)
		if !found {
			return objectstore.ErrNotFound
		} else if n, _ := bytes.NewReader(data.([]byte)).ReadAt(into, offset); n < len(into) {
			return objectstore.ErrShort
		}
		return nil
	})
}

func (m memory) List(_ context.Context, folder string, visit func(objectstore.Object)) error {
	return m.call(func() error {
		for name, data := range m.objects.Range {
			if strings.HasPrefix(name.(string), folder+"/") {
				visit(objectstore.Object{Name: name.(string), Size: int64(len(data.([]byte))), Written: time.Now()})
			}
		}
		return nil
	})
}

func openAt(t failer, store memory) *Repository {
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

func begin(t failer, store memory, finished map[ID]held) *taking {
	r := openAt(t, store)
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

func (k *taking) add(t failer, index int) { must(t, k.tryAdd(index)) }

func (k *taking) tryAdd(index int) error {
	p, header := &k.m.Topics[0].Partitions[index], record.PlainHeader()
	header.BaseOffset, p.End = p.End, p.End+1
	batch := record.Build(header, []record.Record{{Timestamp: int64(p.End), Value: fmt.Append(nil, k.ID, k.added)}})
	batch.MarkImported(0)
	_, err := k.Add(ids.Partition{Topic: ids.Topic{1}, Index: int32(index)}, batch.Bytes)
	k.want[index] = append(slices.Clip(k.want[index]), string(batch.Bytes))
	return err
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
		store, finished, runs := newMemory(), map[ID]held{}, [2]*taking{}
		for _, step := range rapid.SliceOfN(rapid.IntRange(0, 59), 30, 60).Draw(rt, "steps") {
			slot, index := step%2, step%testPartitions
			if runs[slot] == nil {
				runs[slot] = begin(rt, store, finished)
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
				pruned, err := openAt(rt, store).Prune(context.Background(), time.Now().Add(time.Hour), time.Now(), false)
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
		checkOnlyTheseAreLeft(rt, store, finished)
	})
}

// checkOnlyTheseAreLeft prunes what dead runs have written. The backups must then be whole, and every object needed.
func checkOnlyTheseAreLeft(t failer, store memory, finished map[ID]held) {
	_, err := openAt(t, store).Prune(context.Background(), time.Time{}, time.Now().Add(2*Abandoned), false)
	must(t, err)
	r := openAt(t, store)
	if want := slices.Sorted(maps.Keys(finished)); !slices.Equal(r.IDs, want) {
		t.Fatalf("the backups are %v, and should be %v", r.IDs, want)
	}
	for id, want := range finished {
		if got, err := readAll(r, id); err != nil || !slices.EqualFunc(got[:], want[:], slices.Equal) {
			t.Fatalf("backup %s has %q, and should have %q: %v", id, got, want, err)
		}
	}
	needed, err := r.neededWithout(context.Background(), nil)
	must(t, err)
	must(t, r.store.List(context.Background(), dataFolder, func(stored objectstore.Object) {
		if o, _, _ := parseObject(stored.Name); needed.of(o) == 0 {
			t.Fatalf("%s is left, and no backup needs it", stored.Name)
		}
	}))
}

func smallBackup(t failer, store memory) *taking {
	k := begin(t, store, nil)
	for i := range 5 {
		k.add(t, i%testPartitions)
	}
	must(t, k.Finish(context.Background(), k.m, nil))
	return k
}

func TestAChangeToAnyByteIsFound(t *testing.T) {
	store := newMemory()
	id := smallBackup(t, store).ID
	r := openAt(t, store)
	for name, stored := range store.objects.Range {
		for at := range stored.([]byte) {
			stored.([]byte)[at] ^= 2
			if _, found := readAll(r, id); !errors.Is(found, ErrDamaged) && !errors.Is(found, ErrNewer) {
				t.Fatalf("byte %d of %s: %v", at, name, found)
			}
			stored.([]byte)[at] ^= 2
		}
	}
	_, err := readAll(r, id)
	must(t, err)
}

// Another backup and a prune come before each of a slow run's calls in turn, and then that run's end before each of the prune's.
func TestAPruneNeverTakesWhatARunBuildsOn(t *testing.T) {
	const calls = 12
	for point := range 2 * calls {
		store, count := newMemory(), 0
		first := smallBackup(t, store)
		finished := map[ID]held{first.ID: first.want}
		anew := func() {
			k := begin(t, store, finished)
			clear(k.m.Topics[0].Partitions)
			must(t, k.Finish(t.Context(), k.m, nil))
			finished[k.ID] = held{}
		}
		prune := func(store memory) {
			_, err := openAt(t, store).Prune(t.Context(), time.Now().Add(time.Hour), time.Now(), false)
			must(t, err)
		}
		at := func(other func()) memory {
			return memory{store.objects, func() error {
				if count++; count == 1+point%calls {
					other()
				}
				return nil
			}}
		}
		var slow *taking
		if point < calls {
			slow = begin(t, at(func() { anew(); prune(store) }), finished)
			must(t, slow.Finish(t.Context(), slow.m, slow.parent))
		} else {
			slow = begin(t, store, finished)
			anew()
			finish := sync.OnceFunc(func() { must(t, slow.Finish(t.Context(), slow.m, slow.parent)) })
			var serial sync.Mutex // its deletions run side by side
			turns := at(finish)
			prune(memory{store.objects, func() error { serial.Lock(); defer serial.Unlock(); return turns.meanwhile() }})
			finish()
		}
		r := openAt(t, store)
		for _, id := range r.IDs {
			if _, err := readAll(r, id); err != nil {
				t.Errorf("at point %d: %v", point, err)
			}
		}
	}
}

func TestARunWhoseStoreFailsAtAnyCallMakesAWholeBackupOrNone(t *testing.T) {
	for failing, whole := int64(1), 0; whole < 2; failing++ {
		store, calls := newMemory(), new(atomic.Int64)
		first := smallBackup(t, store)
		k := begin(t, store, map[ID]held{first.ID: first.want})
		k.repository.store = memory{store.objects, func() error {
			if calls.Add(1) == failing {
				return io.ErrClosedPipe
			}
			return nil
		}}
		for i := range 9 {
			_ = k.tryAdd(i % testPartitions) // Finish must see the failure too
		}
		err, r := k.Finish(t.Context(), k.m, k.parent), openAt(t, store)
		want := first
		if err == nil {
			want, whole = k, whole+1
		}
		if got, damage := readAll(r, r.Newest()); damage != nil || r.Newest() != want.ID || !slices.EqualFunc(got[:], want.want[:], slices.Equal) {
			t.Fatalf("after a failure of call %d the run gives %v, and the newest backup is %s: %v", failing, err, r.Newest(), damage)
		}
	}
}

func TestARunWhoseObjectsWerePrunedWhileItWasPausedMakesNoBackup(t *testing.T) {
	store := newMemory()
	k := begin(t, store, nil)
	k.add(t, 0)
	k.Fresh()
	for inventory := (Inventory{}); inventory.Check(&k.rest[0]) != nil; time.Sleep(time.Millisecond) {
		inventory, _ = k.repository.Inventory(t.Context())
	}
	_, err := openAt(t, store).Prune(t.Context(), time.Time{}, time.Now().Add(2*Abandoned), false)
	must(t, err)
	if err := k.Finish(t.Context(), k.m, nil); !errors.Is(err, ErrDamaged) || openAt(t, store).Newest() != "" {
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

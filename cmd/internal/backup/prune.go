package backup

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"quipu/disk/objectstore"
)

// Abandoned is how long an unfinished run must have written nothing before it counts as killed. One that was only
// paused for so long finds its objects gone, and fails.
const Abandoned = time.Hour

const deletions = 16

// Pruned is what [Repository.Prune] has removed.
type Pruned struct {
	Backups []ID
	Bytes   int64
}

// Prune removes the backups that began before a time, and then the objects that no other needs. It spares the newest backup, and
// whatever a run that is under way has written or builds on. The order of the listings is what makes that hold without a lock:
// a run that the listing of objects does not show has a parent no older than the newest backup of the listing before.
func (r *Repository) Prune(ctx context.Context, before, now time.Time, dryRun bool) (pruned Pruned, _ error) {
	candidates := slices.Clone(r.IDs[:max(len(r.IDs)-1, 0)])
	var objects []objectstore.Object
	written, unfinished := map[ID]time.Time{}, map[ID]bool{}
	err := r.store.List(ctx, dataFolder, func(stored objectstore.Object) {
		if o, _, ours := parseObject(stored.Name); ours {
			objects, unfinished[o.Run] = append(objects, stored), unfinished[o.Run] || o.Number == 0
			if stored.Written.After(written[o.Run]) {
				written[o.Run] = stored.Written
			}
		}
	})
	if err == nil {
		err = r.list(ctx)
	}
	if err != nil {
		return pruned, err
	}
	running, parents := map[ID]bool{}, map[int]bool{}
	for run := range written {
		if _, finished := r.manifestBytes[run]; unfinished[run] && !finished && now.Sub(written[run]) < Abandoned {
			running[run], parents[run.Number()-1] = true, true
		}
	}
	pruned.Backups = slices.DeleteFunc(candidates, func(id ID) bool { return !id.Time().Before(before) || parents[id.Number()] })
	needed, err := r.neededWithout(ctx, pruned.Backups)
	if err != nil {
		return Pruned{}, fmt.Errorf("nothing is removed, since it is not known what a backup that stays needs: %w", err)
	}
	var manifests, unneeded []string
	for _, id := range pruned.Backups {
		manifests, pruned.Bytes = append(manifests, id.manifestName()), pruned.Bytes+r.manifestBytes[id]
	}
	for _, stored := range objects {
		if o, partial, _ := parseObject(stored.Name); !running[o.Run] && (partial || needed.of(o) == 0) {
			unneeded, pruned.Bytes = append(unneeded, stored.Name), pruned.Bytes+stored.Size
		}
	}
	if dryRun {
		return pruned, nil
	} else if err := r.deleteAll(ctx, manifests); err != nil { // first, so that a kill leaves no backup without its objects
		return Pruned{}, err
	}
	return pruned, r.deleteAll(ctx, unneeded)
}

// neededWithout marks the objects of all backups but some, which are sorted.
func (r *Repository) neededWithout(ctx context.Context, leaving []ID) (sizes, error) {
	needed := sizes{}
	for _, id := range r.IDs {
		if _, leaves := slices.BinarySearch(leaving, id); leaves {
			continue
		}
		m, err := r.Load(ctx, id)
		if err != nil {
			return nil, err
		}
		m.Index = slices.DeleteFunc(m.Index, func(page Page) bool { return needed.of(page.Object) > 0 })
		for s, err := range r.Sections(ctx, m, All) {
			if err != nil {
				return nil, fmt.Errorf("backup %s: %w", id, err)
			}
			needed.set(s.Object, 1)
		}
		for _, page := range m.Index {
			needed.set(page.Object, 1)
		}
	}
	return needed, nil
}

func (r *Repository) deleteAll(ctx context.Context, names []string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(deletions)
	for _, name := range names {
		if ctx.Err() == nil {
			group.Go(func() error { return r.store.Delete(ctx, name) })
		}
	}
	interrupted := context.Cause(ctx)
	if err := group.Wait(); err != nil {
		return err
	}
	return interrupted
}

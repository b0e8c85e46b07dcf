package backup

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"quipu/disk/objectstore"
)

// MaxObjectBytes bounds what is read at once: a manifest, a page or a section.
const MaxObjectBytes = 1 << 30

// Store is what a repository needs of an [objectstore.Store].
type Store interface {
	fmt.Stringer
	Put(ctx context.Context, name string, data []byte) error
	ReadAt(ctx context.Context, name string, offset int64, into []byte) error
	List(ctx context.Context, folder string, visit func(objectstore.Object)) error
	Delete(ctx context.Context, name string) error
}

// Repository is the backups of one cluster, as they were at the last listing.
type Repository struct {
	store Store
	// IDs go from the oldest backup to the newest.
	IDs           []ID
	manifestBytes map[ID]int64
}

// Open lists the backups in a store. There may be none.
func Open(ctx context.Context, store Store) (*Repository, error) {
	r := &Repository{store: store}
	return r, r.list(ctx)
}

func (r *Repository) list(ctx context.Context) error {
	r.IDs, r.manifestBytes = nil, map[ID]int64{}
	err := r.store.List(ctx, manifestFolder, func(o objectstore.Object) {
		if id := ID(strings.TrimPrefix(o.Name, manifestFolder+"/")); id.valid() {
			r.IDs, r.manifestBytes[id] = append(r.IDs, id), o.Size
		}
	})
	slices.Sort(r.IDs)
	return err
}

// String is the store's URL.
func (r *Repository) String() string { return r.store.String() }

// Newest is empty if there is no backup.
func (r *Repository) Newest() ID {
	if len(r.IDs) == 0 {
		return ""
	}
	return r.IDs[len(r.IDs)-1]
}

// Find takes a backup's id, or only its number.
func (r *Repository) Find(text string) (ID, error) {
	text = strings.TrimSpace(text)
	number, _ := strconv.Atoi(text)
	found := slices.DeleteFunc(slices.Clone(r.IDs), func(id ID) bool { return id != ID(text) && id.Number() != number })
	switch len(found) {
	case 0:
		return "", fmt.Errorf("%s has no backup %q: `quipu backup list` shows those that it has", r, text)
	case 1:
		return found[0], nil
	}
	return "", fmt.Errorf("runs that overlapped have the number %d: give a whole id, of %v", number, found)
}

// Load reads a backup's manifest.
func (r *Repository) Load(ctx context.Context, id ID) (*Manifest, error) {
	stored, err := r.read(ctx, id.manifestName(), 0, r.manifestBytes[id])
	var m *Manifest
	if err == nil {
		m, err = decodeManifest(stored)
	}
	if err == nil && m.ID != id {
		err = damaged("its manifest is that of %q", m.ID)
	}
	if err != nil {
		return nil, fmt.Errorf("backup %s: %w", id, err)
	}
	return m, nil
}

// read tells damage from a store that fails.
func (r *Repository) read(ctx context.Context, name string, at, size int64) ([]byte, error) {
	if size <= 0 || size > MaxObjectBytes || at < 0 {
		return nil, damaged("%s cannot have %d bytes from %d on", name, size, at)
	}
	room := make([]byte, size)
	err := r.store.ReadAt(ctx, name, at, room)
	if errors.Is(err, objectstore.ErrNotFound) || errors.Is(err, objectstore.ErrShort) {
		return nil, damaged("%w", err)
	} else if err != nil {
		return nil, err
	}
	return room, nil
}

// Inventory is the objects that a listing has found.
type Inventory struct{ sizes sizes }

// Inventory lists all objects.
func (r *Repository) Inventory(ctx context.Context) (Inventory, error) {
	found := sizes{}
	err := r.store.List(ctx, dataFolder, func(stored objectstore.Object) {
		if o, partial, ok := parseObject(stored.Name); ok && !partial {
			found.set(o, int32(min(stored.Size, math.MaxInt32)))
		}
	})
	return Inventory{found}, err
}

// Check fails if a section's object is not there, or too short to hold it.
func (in Inventory) Check(s *Section) error {
	switch size := int64(in.sizes.of(s.Object)); {
	case size == 0:
		return damaged("%s is missing or empty", s.Object)
	case size < s.At+s.Bytes:
		return damaged("%s is cut short, at %d bytes of at least %d", s.Object, size, s.At+s.Bytes)
	}
	return nil
}

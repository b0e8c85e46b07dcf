package recovery

import (
	"cmp"
	"errors"
	"fmt"

	"quipu/core/base/feature"
	"quipu/core/base/ids"
	"quipu/core/cluster/image"
	"quipu/core/cluster/quorum"
	"quipu/core/env"
	"quipu/core/storage/datadir"
	"quipu/core/storage/offline"
)

// Folder is a survivor's data folder.
type Folder struct {
	// Name is what messages call it.
	Name string
	Node ids.Node
	// Metadata is nil if the folder has none that can be used. NoMetadata then says why.
	Metadata   *quorum.Stored
	NoMetadata error

	clusterID string
	// recoveries counts those that its log descends from. One that its node has yet to carry out is not among them.
	recoveries int
	logs       []*offline.Log
}

// Read reads a data folder, and changes nothing.
func Read(fs env.FS, name string) (*Folder, error) {
	format, err := datadir.ReadFormat(fs)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if format.Version > feature.Highest {
		return nil, fmt.Errorf("%s has format %d, and this release reads up to format %d: use the release that wrote it", name, format.Version, feature.Highest)
	}
	f := &Folder{Name: name, Node: format.Node, clusterID: format.Cluster}
	if stored, err := quorum.ReadStored(fs); err != nil {
		f.NoMetadata = err
	} else if err := f.useMetadata(stored); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if _, err := fs.List(datadir.LogsFolder); errors.Is(err, env.ErrNotExist) {
		return f, nil
	}
	inventory, err := offline.Inspect(fs, ".")
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	f.logs = inventory.Logs
	return f, nil
}

func (f *Folder) useMetadata(stored *quorum.Stored) error {
	if stored.Key.Node != f.Node || f.clusterID != "" && f.clusterID != stored.ClusterID {
		return fmt.Errorf("its metadata is that of node %d of cluster %s, and the rest of it is not", stored.Key.Node, stored.ClusterID)
	}
	f.Metadata, f.clusterID, f.recoveries = stored, stored.ClusterID, stored.Recovery.Count
	if stored.Pending == nil {
		return nil
	}
	record, err := image.Decode(stored.Pending)
	if err == nil && record.Recover != nil {
		f.recoveries -= record.Recover.Steps
	}
	return err
}

// compareMetadata orders folders as Raft orders candidates, within the latest recovery.
func compareMetadata(a, b *Folder) int {
	if a.Metadata == nil || b.Metadata == nil {
		return compareBools(a.Metadata != nil, b.Metadata != nil)
	}
	x, y := a.Metadata, b.Metadata
	return cmp.Or(cmp.Compare(a.recoveries, b.recoveries), cmp.Compare(x.LastTerm, y.LastTerm), cmp.Compare(x.LastIndex, y.LastIndex),
		compareBools(x.Pending != nil, y.Pending != nil), cmp.Compare(b.Node, a.Node))
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// replay gives the image at the end of the folder's log. Entries that it does not know to be committed count too,
// since their leader may have committed them, and answered a client.
func (f *Folder) replay() (im *image.Image, err error) {
	stored := f.Metadata
	if im = image.New(stored.ClusterID, stored.Founders, stored.Level); len(stored.Snapshot) > 0 {
		if im, err = image.Restore(stored.Snapshot); err != nil {
			return nil, err
		}
	}
	for _, encoded := range stored.Records {
		record, err := image.Decode(encoded)
		if err != nil {
			return nil, err
		}
		im.Apply(nil, record)
	}
	return im, nil
}

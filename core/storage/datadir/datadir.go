package datadir

import (
	"errors"
	"fmt"
	"path"

	"quipu/core/base/codec"
	"quipu/core/base/feature"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
)

const (
	// FormatFile is in every data folder.
	FormatFile        = "format"
	cleanShutdownFile = "clean-shutdown"
)

// Format says whose a data folder is, and which releases can open it.
type Format struct {
	// Version is the highest feature level at which the node has run. A release that
	// does not know that level would misread the folder, and so refuses it.
	Version feature.Level `cbor:"1,keyasint"`
	Node    ids.Node      `cbor:"2,keyasint"`
	// Cluster is empty until the node has registered. The first release leaves it so.
	Cluster string `cbor:"3,keyasint,omitempty"`
}

// Write stores the format. It belongs in a job.
func (f Format) Write(fs env.FS, g *guard.Guard) error { return codec.WriteFile(fs, g, FormatFile, f) }

// ReadFormat reads the format, and changes nothing. It belongs in a job.
func ReadFormat(fs env.FS) (f Format, err error) {
	err = codec.ReadFile(fs, FormatFile, &f)
	return f, err
}

// FirstReleaseOpens reports whether the first release could have run in the data folder
// since a later one did. It keeps up none of the files that later ones have added.
func FirstReleaseOpens(fs env.FS, data string) bool {
	var found Format
	return codec.ReadFile(fs, path.Join(data, FormatFile), &found) != nil || found.Version == feature.Initial
}

type cleanShutdown struct {
	Epoch ids.BrokerEpoch `cbor:"1,keyasint"`
}

// Open checks that the folder is this node's, or makes it so if it is new. It also
// returns the epoch of the last run if that stopped cleanly, and otherwise
// ids.NoBrokerEpoch. It belongs in a job, before anything else touches the folder.
func Open(fs env.FS, g *guard.Guard, node ids.Node) (found Format, clean ids.BrokerEpoch, err error) {
	switch err = codec.ReadFile(fs, FormatFile, &found); {
	case errors.Is(err, env.ErrNotExist):
		found = Format{Version: feature.Initial, Node: node}
		err = initialize(fs, g, found)
	case errors.Is(err, codec.ErrDamaged):
		err = fmt.Errorf("opening the data folder: %w; if the folder is this node's, remove that file and start again", err)
	case err != nil:
		err = fmt.Errorf("opening the data folder: %w", err)
	case found.Version > feature.Highest:
		err = fmt.Errorf("the data folder has format %d, and this release reads up to format %d: use the release that wrote it", found.Version, feature.Highest)
	case found.Node != node:
		err = fmt.Errorf("the data folder belongs to node %d, not to node %d: give each node a folder of its own", found.Node, node)
	}
	if err != nil {
		return found, ids.NoBrokerEpoch, err
	}
	clean, err = consumeCleanShutdown(fs)
	return found, clean, err
}

func initialize(fs env.FS, g *guard.Guard, format Format) error {
	if file, err := fs.Open("meta.properties"); err == nil {
		file.Release()
		return errors.New("the data folder belongs to Apache Kafka: give Quipu a folder of its own")
	}
	return format.Write(fs, g)
}

// consumeCleanShutdown reads the clean-shutdown file and removes it durably. If it came back
// after a power cut, logs that this run has left unsynced would pass for whole.
func consumeCleanShutdown(fs env.FS) (ids.BrokerEpoch, error) {
	var found cleanShutdown
	if err := codec.ReadFile(fs, cleanShutdownFile, &found); err != nil {
		found.Epoch = ids.NoBrokerEpoch
	}
	err := fs.Remove(cleanShutdownFile)
	if err == nil || errors.Is(err, env.ErrNotExist) {
		// Also if it was not there: a run that crashed may have removed it, and not synced.
		err = fs.SyncFolder(".")
	}
	if err != nil {
		return ids.NoBrokerEpoch, fmt.Errorf("removing %s from the data folder: %w", cleanShutdownFile, err)
	}
	return found.Epoch, nil
}

// WriteCleanShutdown records that the run with this epoch lost nothing. It belongs in a
// job, after the last sync.
func WriteCleanShutdown(fs env.FS, g *guard.Guard, epoch ids.BrokerEpoch) error {
	return codec.WriteFile(fs, g, cleanShutdownFile, cleanShutdown{Epoch: epoch})
}

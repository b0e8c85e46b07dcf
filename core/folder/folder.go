// Package folder keeps the two files that speak for a whole data folder: one says
// whose it is and in which format, and one that the last run stopped cleanly.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package folder

import (
	"errors"
	"fmt"

	"quipu/core/codec"
	"quipu/core/env"
	"quipu/core/guard"
	"quipu/core/ids"
)

// Format is the version of everything in the folder. It only goes up, and each
// step up comes with a migration from the one before.
const Format = 1

const (
	formatFile = "format"
	markerFile = "clean-shutdown"
)

type format struct {
	Version int      `cbor:"1,keyasint"`
	Node    ids.Node `cbor:"2,keyasint"`
}

type marker struct {
	Epoch ids.BrokerEpoch `cbor:"1,keyasint"`
}

// Open checks that the folder is this node's, or makes it so if it is new. It
// returns the epoch of the last run if that stopped cleanly, and otherwise
// ids.NoBrokerEpoch. It belongs in a job, before anything else touches the folder.
func Open(fs env.FS, g *guard.Guard, node ids.Node) (clean ids.BrokerEpoch, err error) {
	var found format
	switch err := codec.ReadFile(fs, formatFile, &found); {
	case errors.Is(err, env.ErrNotExist):
		return ids.NoBrokerEpoch, claim(fs, g, node)
	case err != nil:
		return ids.NoBrokerEpoch, fmt.Errorf("opening the data folder: %w", err)
	case found.Version != Format:
		return ids.NoBrokerEpoch, fmt.Errorf("the data folder has format %d, and this release reads format %d: use the release that wrote it", found.Version, Format)
	case found.Node != node:
		return ids.NoBrokerEpoch, fmt.Errorf("the data folder belongs to node %d, not to node %d: give each node a folder of its own", found.Node, node)
	}
	return takeMarker(fs)
}

func claim(fs env.FS, g *guard.Guard, node ids.Node) error {
	if file, err := fs.Open("meta.properties"); err == nil {
		file.Release()
		return errors.New("the data folder belongs to Apache Kafka: give Quipu a folder of its own")
	}
	return codec.WriteFile(fs, g, formatFile, format{Version: Format, Node: node})
}

// takeMarker reads the marker and removes it for good. If it could come back
// after a power cut, it would vouch for logs that this run has left unsynced.
func takeMarker(fs env.FS) (ids.BrokerEpoch, error) {
	var found marker
	if err := codec.ReadFile(fs, markerFile, &found); err != nil {
		found.Epoch = ids.NoBrokerEpoch
	}
	err := fs.Remove(markerFile)
	if err == nil || errors.Is(err, env.ErrNotExist) {
		// Also if it was not there: a run that crashed may have removed it, and not synced.
		err = fs.SyncFolder(".")
	}
	if err != nil {
		return ids.NoBrokerEpoch, fmt.Errorf("removing %s from the data folder: %w", markerFile, err)
	}
	return found.Epoch, nil
}

// MarkClean records that the run with this epoch lost nothing. It belongs in a
// job, after the last sync.
func MarkClean(fs env.FS, g *guard.Guard, epoch ids.BrokerEpoch) error {
	return codec.WriteFile(fs, g, markerFile, marker{Epoch: epoch})
}

package quorum

import (
	"errors"
	"fmt"
	"slices"

	"quipu/core/base/codec"
	"quipu/core/base/feature"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/cluster/raftlog"
	"quipu/core/env"
)

const (
	folderName   = "meta"
	identityName = folderName + "/identity"
	logName      = folderName + "/raft"
	// damagedName keeps a damaged log for whoever wants to look at it.
	damagedName = logName + ".damaged"
)

// logFiles has its point outside the folder, so that it outlives an older copy of that.
var logFiles = raftlog.Files{Log: logName, RecoveryPoint: "raft-recovery-point"}

// logsNeedTheirCluster: a folder that has logs but no metadata founds no cluster, and
// joins none but its own. A new cluster has none of its topics, so its node would
// serve as if the records had never been written.
var logsNeedTheirCluster = guard.NewRule(37, "logs-need-their-cluster", "KAFKA-15605")

// DataDirInfo is what the rest of a data folder shows.
type DataDirInfo struct {
	// HasLogs says that it has partitions' logs. Cluster is whose they are, if that is known.
	HasLogs   bool
	ClusterID string
	// KnownIncarnations are the node's earlier runs that it remembers, and Epoch is the broker epoch
	// of the first. That is 0 if it has no such memory.
	KnownIncarnations []uint64
	BrokerEpoch       ids.BrokerEpoch
}

// errNoMetadata is why a folder with logs founds no cluster.
var errNoMetadata = fmt.Errorf("the data folder has logs but not their metadata, and there is no cluster to learn that from: "+
	"put its folder %q back. To start a new cluster instead, move the folder \"logs\" away; quipu log dump can still read it", folderName)

// checkClusterID says why the folder's logs cannot be that cluster's, if they cannot.
func (h DataDirInfo) checkClusterID(cluster string) error {
	if h.HasLogs && h.ClusterID != "" && h.ClusterID != cluster {
		return fmt.Errorf("the logs in the data folder belong to cluster %s, not to cluster %s: check --data and --voters, or move the folder \"logs\" away", h.ClusterID, cluster)
	}
	return nil
}

// identity says whose a data folder is.
type identity struct {
	// Format is the feature level of the cluster's founding. A release that does not
	// know that level would apply the log by other rules, and so refuses the folder.
	Format feature.Level `cbor:"1,keyasint"`
	Node   ids.Node      `cbor:"2,keyasint"`
	RaftID uint64        `cbor:"3,keyasint"`
	// Cluster is nil until the folder belongs to a cluster.
	Cluster *clusterIdentity `cbor:"4,keyasint,omitempty"`
}

// clusterIdentity is what is fixed at a cluster's founding.
type clusterIdentity struct {
	ID string `cbor:"1,keyasint"`
	// Founders are in order of node id.
	Founders []ReplicaKey `cbor:"2,keyasint"`
	// Level is the highest feature level that all of them knew.
	Level feature.Level `cbor:"3,keyasint,omitempty"`
}

func (c *clusterIdentity) voters() []ids.Node {
	var nodes []ids.Node
	for _, seat := range c.Founders {
		nodes = append(nodes, seat.Node)
	}
	return nodes
}

// clusterID is the id of the folder's cluster, or empty.
func (i identity) clusterID() string {
	if i.Cluster == nil {
		return ""
	}
	return i.Cluster.ID
}

func (i identity) replicaKey() ReplicaKey { return ReplicaKey{RaftID: i.RaftID, Node: i.Node} }

// write takes no guard: the simulator's switch for syncing folders is about
// records, and Raft is to stay sound while it is off.
func (i identity) write(fs env.FS) error {
	if i.Format = feature.Initial; i.Cluster != nil {
		i.Format = i.Cluster.Level.OrInitial()
	}
	return codec.WriteFile(fs, nil, identityName, i)
}

// dirOpener is the job that opens a node's part of the data folder.
type dirOpener struct {
	// fresh is the identity for a folder that has none.
	fresh   identity
	voters  []ids.Node
	dataDir DataDirInfo
	guard   *guard.Guard

	identity identity
	log      *raftlog.Log
	// logLost is why the folder's memory was given up, if it was.
	logLost error
	// soleVoter says that the file soleVoterName is there.
	soleVoter bool
}

func (f *dirOpener) open(fs env.FS) error {
	entries, _ := fs.List(folderName) // an error comes again below
	f.soleVoter = slices.ContainsFunc(entries, func(e env.Entry) bool { return folderName+"/"+e.Name == soleVoterName })
	err := codec.ReadFile(fs, identityName, &f.identity)
	if errors.Is(err, env.ErrNotExist) {
		return f.initialize(fs)
	}
	if err == nil {
		err = f.checkIdentity()
	}
	if err != nil {
		return err
	}
	f.log, err = raftlog.Open(fs, f.guard, logFiles)
	if errors.Is(err, raftlog.ErrDamaged) || errors.Is(err, env.ErrNotExist) {
		return f.replaceLostLog(fs, err)
	}
	return err
}

func (f *dirOpener) checkIdentity() error {
	switch id := f.identity; {
	case id.Format > feature.Highest:
		return fmt.Errorf("the data folder has format %d, and this release of Quipu reads up to %d: run a later one", id.Format, feature.Highest)
	case id.Node != f.fresh.Node:
		return fmt.Errorf("the data folder belongs to node %d, not to node %d: check --id and --data", id.Node, f.fresh.Node)
	case id.Cluster != nil && !slices.Equal(id.Cluster.voters(), f.voters):
		return fmt.Errorf("the data folder belongs to cluster %s, whose voters are %v and not %v: check --voters and --data",
			id.clusterID(), id.Cluster.voters(), f.voters)
	case id.Cluster != nil:
		return f.dataDir.checkClusterID(id.clusterID())
	}
	return nil
}

// initialize sets up an empty folder. The identity goes last, so where there is an
// identity there has been a log.
func (f *dirOpener) initialize(fs env.FS) error {
	if f.dataDir.HasLogs && f.fresh.Cluster != nil {
		return errNoMetadata
	}
	err := fs.MakeFolder(folderName)
	if err == nil {
		err = fs.SyncFolder(".")
	}
	if err == nil {
		f.log, err = raftlog.Open(fs, f.guard, logFiles)
	}
	if errors.Is(err, env.ErrNotExist) {
		f.log, err = raftlog.New(fs, logFiles)
	}
	if err != nil {
		return fmt.Errorf("setting up the data folder: %w", err)
	}
	if f.log.LastStoredIndex() > 0 {
		return fmt.Errorf("the data folder has %s but no %s, so there is no telling whose it is: put that file back", logName, identityName)
	}
	f.identity = f.fresh
	return f.identity.write(fs)
}

// replaceLostLog gives a folder that has lost its Raft log a new Raft id. The rest of
// the cluster then treats it as it would an empty one.
func (f *dirOpener) replaceLostLog(fs env.FS, cause error) error {
	if len(f.voters) < 3 && slices.Contains(f.voters, f.identity.Node) && f.identity.Cluster != nil {
		return fmt.Errorf("%w, and the cluster has too few other voters to mend it: put the file back, or restore the whole data folder from a backup", cause)
	}
	f.logLost, f.identity.RaftID = cause, f.fresh.RaftID
	err := f.identity.write(fs)
	if err == nil && !errors.Is(cause, env.ErrNotExist) {
		err = fs.Rename(logName, damagedName)
	}
	if err == nil {
		f.log, err = raftlog.New(fs, logFiles)
	}
	return err
}

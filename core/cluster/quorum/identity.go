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
	// damagedName is where a damaged Raft log is kept for inspection.
	damagedName = logName + ".damaged"
)

// logFiles keeps the recovery point outside "meta", so that it survives if that is replaced by an older copy.
var logFiles = raftlog.Files{Log: logName, RecoveryPoint: "raft-recovery-point"}

// logsNeedTheirCluster: a data folder that has logs but no metadata founds no cluster, and joins none but its
// own. A new cluster would have none of its topics, so the node would serve as if the records had never been
// written.
var logsNeedTheirCluster = guard.NewRule(37, "logs-need-their-cluster", "KAFKA-15605")

// DataDirInfo is what the data folder holds besides the metadata.
type DataDirInfo struct {
	// HasLogs says that it has partitions' logs. ClusterID is whose they are, if that is known.
	HasLogs   bool
	ClusterID string
	// KnownIncarnations are the node's earlier incarnations that the folder records, and BrokerEpoch is that of
	// the first, or 0 if there is none.
	KnownIncarnations []uint64
	BrokerEpoch       ids.BrokerEpoch
}

// ErrNoMetadata is why a folder with logs founds no cluster.
var ErrNoMetadata = fmt.Errorf("the data folder has logs but not their metadata, and there is no cluster to learn that from: "+
	"put its folder %q back. To start a new cluster instead, move the folder \"logs\" away; quipu log dump can still read it", folderName)

// checkClusterID returns an error if the folder's logs belong to another cluster.
func (d DataDirInfo) checkClusterID(cluster string) error {
	if d.HasLogs && d.ClusterID != "" && d.ClusterID != cluster {
		return fmt.Errorf("the logs in the data folder belong to cluster %s, not to cluster %s: check --data and --voters, or move the folder \"logs\" away", d.ClusterID, cluster)
	}
	return nil
}

// identity is the file that says whose a data folder is, like Kafka's meta.properties.
type identity struct {
	// Format is the feature level at which the cluster was founded. A release that does not know that level
	// would apply the log by other rules, and so refuses the folder.
	Format feature.Level `cbor:"1,keyasint"`
	Node   ids.Node      `cbor:"2,keyasint"`
	RaftID uint64        `cbor:"3,keyasint"`
	// Cluster is nil until the folder belongs to a cluster.
	Cluster *clusterIdentity `cbor:"4,keyasint,omitempty"`
	// RecoveryRecord is set from `quipu recover` until the node has appended it to its log.
	RecoveryRecord []byte `cbor:"5,keyasint,omitempty"`
}

// clusterIdentity is what is fixed when a cluster is founded, or recovered.
type clusterIdentity struct {
	ID string `cbor:"1,keyasint"`
	// Founders are the initial voters, sorted by node id.
	Founders []ReplicaKey `cbor:"2,keyasint"`
	// Level is the highest feature level that all of them supported.
	Level    feature.Level `cbor:"3,keyasint,omitempty"`
	Recovery Recovery      `cbor:"4,keyasint,omitzero"`
}

func (c *clusterIdentity) voters() []ids.Node {
	var nodes []ids.Node
	for _, key := range c.Founders {
		nodes = append(nodes, key.Node)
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

// write stores the identity atomically. It passes no guard: the safeguard of syncing folders is about
// partitions' logs, and Raft must stay safe while the simulator has that switched off.
func (i identity) write(fs env.FS) error {
	if i.Format = feature.Initial; i.Cluster != nil {
		i.Format = i.Cluster.Level.OrInitial()
	}
	if i.recovery() != (Recovery{}) { // an older release would take this Raft group for the old one
		i.Format = max(i.Format, feature.VoterChanges)
	}
	return codec.WriteFile(fs, nil, identityName, i)
}

// dirOpener is the input and the output of the job that opens the "meta" folder.
type dirOpener struct {
	// fresh is the identity for a folder that has none.
	fresh   identity
	voters  []ids.Node
	dataDir DataDirInfo
	guard   *guard.Guard

	identity identity
	log      *raftlog.Log
	// logLost is why the Raft log was given up, if it was.
	logLost error
	// soleVoter says that the file soleVoterName is there.
	soleVoter bool
}

func (o *dirOpener) open(fs env.FS) error {
	entries, _ := fs.List(folderName) // an error comes again below
	has := func(name string) bool {
		return slices.ContainsFunc(entries, func(e env.Entry) bool { return folderName+"/"+e.Name == name })
	}
	o.soleVoter = has(soleVoterName)
	err := codec.ReadFile(fs, identityName, &o.identity)
	if errors.Is(err, env.ErrNotExist) {
		return o.initialize(fs)
	}
	if err == nil {
		err = o.checkIdentity()
	}
	if err == nil && has(supersededName) {
		err = o.checkNotSuperseded(fs)
	}
	if err != nil {
		return err
	}
	o.log, err = raftlog.Open(fs, o.guard, logFiles)
	if errors.Is(err, raftlog.ErrDamaged) || errors.Is(err, env.ErrNotExist) {
		return o.replaceLostLog(fs, err)
	}
	return err
}

func (o *dirOpener) checkIdentity() error {
	switch id := o.identity; {
	case id.Format > feature.Highest:
		return fmt.Errorf("the data folder has format %d, and this release of Quipu reads up to %d: run a later one", id.Format, feature.Highest)
	case id.Node != o.fresh.Node:
		return fmt.Errorf("the data folder belongs to node %d, not to node %d: check --id and --data", id.Node, o.fresh.Node)
	case id.Cluster != nil:
		return o.dataDir.checkClusterID(id.clusterID())
	}
	return nil
}

func (o *dirOpener) checkNotSuperseded(fs env.FS) error {
	by, err := readSuperseded(fs)
	if err == nil && by.Count > o.identity.recovery().Count {
		return errSuperseded(by)
	}
	return err
}

// initialize sets up an empty folder. The identity is written last, so an identity without a log means that the
// log was lost.
func (o *dirOpener) initialize(fs env.FS) error {
	if o.dataDir.HasLogs && o.fresh.Cluster != nil {
		return ErrNoMetadata
	}
	err := fs.MakeFolder(folderName)
	if err == nil {
		err = fs.SyncFolder(".")
	}
	if err == nil {
		o.log, err = raftlog.Open(fs, o.guard, logFiles)
	}
	if errors.Is(err, env.ErrNotExist) {
		o.log, err = raftlog.New(fs, logFiles)
	}
	if err != nil {
		return fmt.Errorf("setting up the data folder: %w", err)
	}
	if o.log.LastStoredIndex() > 0 {
		return fmt.Errorf("the data folder has %s but no %s, so there is no telling whose it is: put that file back", logName, identityName)
	}
	o.identity = o.fresh
	return o.identity.write(fs)
}

// replaceLostLog gives a folder whose Raft log is lost or damaged an empty log and a new Raft id. Under the old
// id it could vote twice in a term, or elect a leader that lacks entries which it had acknowledged. With fewer
// than three voters, the others are no majority and could never add it back.
func (o *dirOpener) replaceLostLog(fs env.FS, cause error) error {
	if len(o.voters) < 3 && slices.Contains(o.voters, o.identity.Node) && o.identity.Cluster != nil || o.identity.RecoveryRecord != nil {
		return fmt.Errorf("%w, and the cluster has too few other voters to mend it: put the file back, or restore the whole data folder from a backup. "+
			"If it has three or more by now, list them in --voters", cause)
	}
	o.logLost, o.identity.RaftID = cause, o.fresh.RaftID
	err := o.identity.write(fs)
	if err == nil && !errors.Is(cause, env.ErrNotExist) {
		err = fs.Rename(logName, damagedName)
	}
	if err == nil {
		o.log, err = raftlog.New(fs, logFiles)
	}
	return err
}

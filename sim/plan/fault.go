package plan

import "slices"

// Fault is one thing that goes wrong. It begins After some time: from the start of
// the run, or from the fault in whose Then it stands.
type Fault struct {
	Kind  Kind     `json:"kind"`
	After Duration `json:"after,omitempty"`
	// Mark, unless empty, makes it wait further, until a node reaches that mark.
	Mark string `json:"mark,omitempty"`
	// Delay is a last wait after the mark.
	Delay Duration `json:"delay,omitempty"`

	Target Role `json:"target"`
	// Other is the far end of a fault on a link.
	Other Role `json:"other,omitempty"`
	// Partition is the one that roles refer to, by its index among all that exist, wrapping around.
	Partition int `json:"partition,omitempty"`
	// Pick chooses among several nodes or clients that have the role.
	Pick int `json:"pick,omitempty"`

	// For is how long the fault lasts, or its target stays down.
	For Duration `json:"for,omitempty"`
	// Amount means something to each kind: see [Kinds].
	Amount int     `json:"amount,omitempty"`
	Then   []Fault `json:"then,omitempty"`
}

// Role names a host by what it is at the moment of a fault. A host's own name, such as n2, is a role too.
type Role string

// The roles. A fault whose role nobody has is skipped.
const (
	AnyNode    Role = "node"
	AllNodes   Role = "all"
	Controller Role = "controller"
	Leader     Role = "leader"
	// Follower is a member of the ISR that does not lead, and Outsider a replica outside the ISR.
	Follower Role = "follower"
	Outsider Role = "outsider"
	// Same is the node that reached the fault's mark, or else the target of the fault before.
	Same       Role = "same"
	Client     Role = "client"
	AllClients Role = "clients"
)

var roles = []Role{AnyNode, AllNodes, Controller, Leader, Follower, Outsider, Same, Client, AllClients}

// Kind is a kind of fault.
type Kind string

// The kinds of fault. [Kinds] describes them.
const (
	Crash            Kind = "crash"
	PowerLoss        Kind = "power_loss"
	Stop             Kind = "stop"
	Pause            Kind = "pause"
	Isolate          Kind = "isolate"
	Split            Kind = "split"
	Cut              Kind = "cut"
	OneWay           Kind = "one_way"
	Delay            Kind = "delay"
	Break            Kind = "break"
	Stall            Kind = "stall"
	HoldControl      Kind = "hold_control"
	HoldReplication  Kind = "hold_replication"
	HoldTransactions Kind = "hold_transactions"
	HoldLarge        Kind = "hold_large"
	HoldDials        Kind = "hold_dials"
	Misdirect        Kind = "misdirect"
	Stutter          Kind = "stutter"
	FreezeDisk       Kind = "freeze_disk"
	Refuse           Kind = "refuse"
	SlowDisk         Kind = "slow_disk"
	FullDisk         Kind = "full_disk"
	DiskError        Kind = "disk_error"
	SyncError        Kind = "sync_error"
	Flip             Kind = "flip"
	Spoil            Kind = "spoil"
	FlipRaft         Kind = "flip_raft"
	Neglect          Kind = "neglect"
	Wipe             Kind = "wipe"
	ClockJump        Kind = "clock_jump"
	Backup           Kind = "backup"
	LoseLogs         Kind = "lose_logs"
	LoseMeta         Kind = "lose_meta"
	LosePartition    Kind = "lose_partition"
	LoseSegment      Kind = "lose_segment"
	CutShort         Kind = "cut_short"
	CutRaft          Kind = "cut_raft"
	LoseWAL          Kind = "lose_wal"
	CutWAL           Kind = "cut_wal"
	FlipWAL          Kind = "flip_wal"
	OldWAL           Kind = "old_wal"
	OldLogs          Kind = "old_logs"
	OldFolder        Kind = "old_folder"
	Stray            Kind = "stray"
	SoleVoter        Kind = "sole_voter"
	Repair           Kind = "repair"
	Upgrade          Kind = "upgrade"
)

// KindInfo is a row of the table of faults.
type KindInfo struct {
	Kind Kind
	Doc  string
	// link is set if the fault lies between two hosts.
	link bool
}

// Kinds lists every kind of fault.
func Kinds() []KindInfo {
	return []KindInfo{
		{Crash, "Kills the process. With an amount, at that file operation from now.", false},
		{PowerLoss, "Cuts the power: unsynced data is lost or torn. With an amount, at that file operation from now.", false},
		{Stop, "Stops the process gracefully. With an amount, the power is cut once it has stopped.", false},
		{Pause, "Freezes the process.", false},
		{Stutter, "Freezes the process again and again, for the amount in milliseconds, with a twentieth of that between.", false},
		{Isolate, "Cuts the node off from all other nodes. Clients still reach it.", false},
		{Split, "Parts the target, and the nodes whose bits are in the amount, from the rest.", false},
		{Cut, "Cuts one link both ways.", true},
		{OneWay, "Cuts one link from the target to the other.", true},
		{Delay, "Delays every packet from the target to the other by about the amount, in milliseconds.", true},
		{Break, "Resets the connections on one link.", true},
		{Stall, "Holds back the present connections from the target to the other, or with an amount one of them. New ones overtake.", true},
		{HoldControl, "Holds back Raft and the controller's messages from the target to the other. The rest flows.", true},
		{HoldReplication, "Holds back replica fetches and their replies from the target to the other. The rest flows.", true},
		{HoldTransactions, "Holds back transactions' checks and markers from the target to the other. The rest flows.", true},
		{HoldLarge, "Holds back packets of over the amount in bytes from the target to the other, as a wrong MTU does.", true},
		{HoldDials, "Holds back the connections that the target makes to the other. Those made the other way work.", true},
		{Misdirect, "Resets the target's connections with other nodes, and has its name resolve to the other.", true},
		{Refuse, "Resets a live node's connections with other nodes and refuses new ones, so that it seems dead.", false},
		{SlowDisk, "Makes each file operation take about the amount, in milliseconds.", false},
		{FreezeDisk, "Makes every write, sync and change of a name wait. Reads work.", false},
		{FullDisk, "Leaves the amount of free bytes.", false},
		{DiskError, "Fails that many reads, writes and changes of names.", false},
		{SyncError, "Fails a sync, and drops the data that it was for. With an amount, the next sync of a segment.", false},
		{Flip, "Inverts one bit in a committed batch.", false},
		{Spoil, "Inverts one bit in an index, or in a snapshot that can be made again.", false},
		{FlipRaft, "Kills the process and inverts one bit at the start of its Raft log.", false},
		{Wipe, "Kills the process and empties its disk.", false},
		{LoseLogs, "Kills the process and removes its folder of logs.", false},
		{LoseMeta, "Kills the process and removes its metadata. A sole voter must refuse to start, and then gets it back.", false},
		{LosePartition, "Kills the process and removes one partition's folder.", false},
		{LoseSegment, "Kills the process and removes one segment, with or without its index and snapshot.", false},
		{CutShort, "Kills the process and cuts one segment short.", false},
		{CutRaft, "Kills the process and cuts its Raft log short.", false},
		{LoseWAL, "Kills the process and removes or empties its write-ahead log.", false},
		{CutWAL, "Kills the process and cuts its write-ahead log short.", false},
		{FlipWAL, "Kills the process and inverts one bit in its write-ahead log.", false},
		{OldWAL, "Kills the process and puts back the write-ahead log of the copy that `backup` took.", false},
		{Repair, "Kills the process, inverts one bit in a segment, and runs `quipu log repair`.", false},
		{Backup, "Takes a copy of the node's data folder, for old_logs and old_folder to put back.", false},
		{OldLogs, "Kills the process and puts back the copy's folder of logs.", false},
		{OldFolder, "Kills the process and puts back the whole copy. A voter must refuse to start, and then has its metadata removed.", false},
		{SoleVoter, "Kills every process, removes the others' metadata, and tells this node to be the only voter.", false},
		{Stray, "Kills the process and adds a log of a topic that the cluster has never had.", false},
		{Upgrade, "Stops the process gracefully, and lifts its `max.feature.level`.", false},
		{ClockJump, "Moves the time of day by the amount, in milliseconds.", false},
		{Neglect, "Leaves the node out of a first healing, after which the others must make progress.", false},
	}
}

func findKind(kind Kind) *KindInfo {
	for _, info := range Kinds() {
		if info.Kind == kind {
			return &info
		}
	}
	return nil
}

// OnLink reports whether a fault of this kind lies between two hosts, and so needs [Fault.Other].
func (k Kind) OnLink() bool {
	info := findKind(k)
	return info != nil && info.link
}

// dataDirFaults are the kinds that change a node's data folder while it is down.
var dataDirFaults = []Kind{Wipe, LoseLogs, LoseMeta, LosePartition, LoseSegment, CutShort, CutRaft, Repair, OldLogs, OldFolder, Stray, LoseWAL, CutWAL, FlipWAL, OldWAL}

// AltersDataDir reports whether a fault of this kind changes a node's data folder while it is down.
func (k Kind) AltersDataDir() bool { return slices.Contains(dataDirFaults, k) }

// RaftLogHead is how many bytes at the start of a Raft log [FlipRaft] chooses from. No torn write can reach them.
const RaftLogHead = 16

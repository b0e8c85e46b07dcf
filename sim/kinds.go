package sim

import (
	"time"

	"quipu/core/base/ids"
	"quipu/disk/simdisk"
	"quipu/invariants/replicas"
)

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
	// strike does the harm, and reports false if there was none to do.
	strike func(blow) bool
}

// Kinds lists every kind of fault.
func Kinds() []KindInfo {
	return []KindInfo{
		{Crash, "Kills the process. With an amount, at that file operation from now.", false, blow.crash},
		{PowerLoss, "Cuts the power: unsynced data is lost or torn. With an amount, at that file operation from now.", false, blow.cutPower},
		{Stop, "Stops the process gracefully. With an amount, the power is cut once it has stopped.", false, blow.stop},
		{Pause, "Freezes the process.", false, blow.pause},
		{Stutter, "Freezes the process again and again, for the amount in milliseconds, with a twentieth of that between.", false, blow.stutter},
		{Isolate, "Cuts the node off from all other nodes. Clients still reach it.", false, blow.isolate},
		{Split, "Parts the target, and the nodes whose bits are in the amount, from the rest.", false, blow.split},
		{Cut, "Cuts one link both ways.", true, blow.cutBothWays},
		{OneWay, "Cuts one link from the target to the other.", true, blow.cutOneWay},
		{Delay, "Delays every packet from the target to the other by about the amount, in milliseconds.", true, blow.delay},
		{Break, "Resets the connections on one link.", true, blow.reset},
		{Stall, "Holds back the present connections from the target to the other, or with an amount one of them. New ones overtake.", true, blow.stall},
		{HoldControl, "Holds back Raft and the controller's messages from the target to the other. The rest flows.", true, blow.holdControl},
		{HoldReplication, "Holds back replica fetches and their replies from the target to the other. The rest flows.", true, blow.holdReplication},
		{HoldTransactions, "Holds back transactions' checks and markers from the target to the other. The rest flows.", true, blow.holdTransactions},
		{HoldLarge, "Holds back packets of over the amount in bytes from the target to the other, as a wrong MTU does.", true, blow.holdLarge},
		{HoldDials, "Holds back the connections that the target makes to the other. Those made the other way work.", true, blow.holdDials},
		{Misdirect, "Resets the target's connections with other nodes, and has its name resolve to the other.", true, blow.misdirect},
		{Refuse, "Resets a live node's connections with other nodes and refuses new ones, so that it seems dead.", false, blow.refuse},
		{SlowDisk, "Makes each file operation take about the amount, in milliseconds.", false, blow.slowDisk},
		{FreezeDisk, "Makes every write, sync and change of a name wait. Reads work.", false, blow.freezeDisk},
		{FullDisk, "Leaves the amount of free bytes.", false, blow.fillDisk},
		{DiskError, "Fails that many reads, writes and changes of names.", false, blow.failDisk},
		{SyncError, "Fails a sync, and drops the data that it was for. With an amount, the next sync of a segment.", false, blow.failSync},
		{Flip, "Inverts one bit in a committed batch.", false, blow.flip},
		{Spoil, "Inverts one bit in an index, or in a snapshot that can be made again.", false, blow.spoil},
		{FlipRaft, "Kills the process and inverts one bit at the start of its Raft log.", false, blow.flipRaft},
		{Wipe, "Kills the process and empties its disk.", false, blow.wipe},
		{LoseLogs, "Kills the process and removes its folder of logs.", false, blow.loseLogs},
		{LoseMeta, "Kills the process and removes its metadata. A sole voter must refuse to start, and then gets it back.", false, blow.loseMeta},
		{LosePartition, "Kills the process and removes one partition's folder.", false, blow.losePartition},
		{LoseSegment, "Kills the process and removes one segment, with or without its index and snapshot.", false, blow.loseSegment},
		{CutShort, "Kills the process and cuts one segment short.", false, blow.cutShort},
		{CutRaft, "Kills the process and cuts its Raft log short.", false, blow.cutRaft},
		{Repair, "Kills the process, inverts one bit in a segment, and runs `quipu log repair`.", false, blow.repair},
		{Backup, "Takes a copy of the node's data folder, for the next two.", false, blow.takeBackup},
		{OldLogs, "Kills the process and puts back the copy's folder of logs.", false, blow.restoreLogs},
		{OldFolder, "Kills the process and puts back the whole copy. A voter must refuse to start, and then has its metadata removed.", false, blow.restoreFolder},
		{SoleVoter, "Kills every process, removes the others' metadata, and tells this node to be the only voter.", false, blow.makeSoleVoter},
		{Stray, "Kills the process and adds a log of a topic that the cluster has never had.", false, blow.addStray},
		{Upgrade, "Stops the process gracefully, and lifts its `max.feature.level`.", false, blow.upgrade},
		{ClockJump, "Moves the time of day by the amount, in milliseconds.", false, blow.jumpClock},
		{Neglect, "Leaves the node out of a first healing, after which the others must make progress.", false, blow.neglect},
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

// blow is a fault with its roles resolved.
type blow struct {
	*injector
	Fault
	from, to string
	// node is the target, unless that is a client.
	node      *node
	partition ids.Partition
}

func (b blow) lasts() time.Duration { return time.Duration(b.For) }

func (b blow) milliseconds() time.Duration {
	limit := int(time.Duration(MaxDuration).Milliseconds())
	return time.Duration(max(-limit, min(b.Amount, limit))) * time.Millisecond
}

// afterwards runs f when the fault is over, unless everything has been healed by then.
func (b blow) afterwards(f func()) {
	b.world.After(b.lasts(), func() {
		if !b.healed {
			b.world.Tracef("fault", "%s of %s ends", b.Kind, b.from)
			f()
		}
	})
}

// midJob calls strike now or, with an amount, in the middle of the node's disk work.
func (b blow) midJob(strike func() bool) bool {
	if b.Amount == 0 || !b.node.Up() {
		return strike()
	}
	b.node.Disk().AtOperation(b.Amount, func() {
		if !b.calm && strike() {
			b.record()
		}
	})
	return false
}

func (b blow) crash() bool {
	return b.midJob(func() bool { return b.node.Up() && b.node.end(b.node.Crash, b.lasts()) })
}

func (b blow) cutPower() bool {
	return b.midJob(func() bool {
		if b.node.synced {
			return b.node.end(b.node.PowerOff, b.lasts())
		}
		return (b.plan.Reckless || b.replicas.MustSurvive(b.node.id, replicas.PowerCut)) && b.node.end(func() {
			b.node.PowerOff()
			b.replicas.RecoveryPointsMayBeLost(b.node.id)
			b.replicas.Damaged(b.node.id, replicas.PowerCut)
		}, b.lasts())
	})
}

func (b blow) stop() bool { return b.node.stop(b.lasts(), b.Amount > 0) }

func (b blow) pause() bool {
	b.node.Pause(b.lasts())
	return b.node.Up()
}

func (b blow) isolate() bool { return b.part(0) }
func (b blow) split() bool   { return b.part(b.Amount) }

// part cuts the target and the nodes in the mask off from the others.
func (b blow) part(mask int) (parted bool) {
	mask |= 1 << (b.node.id - 1)
	for i, inside := range b.nodes {
		for j, outside := range b.nodes {
			if mask>>i&1 == 1 && mask>>j&1 == 0 {
				b.cut(inside.Name(), outside.Name())
				b.cut(outside.Name(), inside.Name())
				parted = true
			}
		}
	}
	return parted
}

// cut counts the faults on a link, so that the end of one does not mend another's.
func (b blow) cut(from, to string) {
	link := [2]string{from, to}
	b.cuts[link]++
	b.network.Cut(from, to)
	b.world.After(b.lasts(), func() {
		if b.cuts[link]--; b.cuts[link] == 0 && !b.healed {
			b.world.Tracef("fault", "the link from %s to %s is mended", from, to)
			b.network.Uncut(from, to)
		}
	})
}

func (b blow) cutBothWays() bool {
	b.cut(b.to, b.from)
	return b.cutOneWay()
}

func (b blow) cutOneWay() bool {
	b.cut(b.from, b.to)
	return true
}

func (b blow) delay() bool {
	b.network.Delay(b.from, b.to, b.milliseconds())
	b.afterwards(func() { b.network.Delay(b.from, b.to, 0) })
	return true
}

func (b blow) reset() bool {
	b.network.ResetConnections(b.from, b.to)
	return true
}

func (b blow) stall() bool {
	if b.Amount > 0 {
		b.network.StallOne(b.from, b.to, b.lasts())
	} else {
		b.network.Stall(b.from, b.to, b.lasts())
	}
	return true
}

// The kinds of peer message are numbered by subject.
func (b blow) holdControl() bool      { return b.hold(10, 49) }
func (b blow) holdReplication() bool  { return b.hold(50, 69) }
func (b blow) holdTransactions() bool { return b.hold(70, 89) }

func (b blow) hold(first, last uint16) bool {
	if !b.betweenNodes() {
		return false
	}
	b.afterwards(b.network.Hold(b.from, b.to, first, last))
	return true
}

func (b blow) refuse() bool {
	b.network.Refuse(b.from, true)
	b.breakLinks()
	b.afterwards(func() { b.network.Refuse(b.from, false) })
	return true
}

func (b blow) slowDisk() bool {
	b.node.DiskTime = b.milliseconds()
	b.afterwards(func() { b.node.RestoreDisk(time.Duration(b.plan.Hardware.Disk)) })
	return true
}

func (b blow) fillDisk() bool {
	disk := b.node.Disk()
	disk.SetCapacity(disk.Used() + int64(b.Amount) + 1)
	b.node.diskFull, b.node.diskFailed = true, true
	b.afterwards(func() {
		disk.SetCapacity(0)
		b.node.diskFull = false
	})
	return true
}

func (b blow) failDisk() bool {
	b.node.Disk().Fail(simdisk.Read|simdisk.Write|simdisk.Name|simdisk.Stat, max(b.Amount, 1))
	return true
}

func (b blow) failSync() bool {
	b.node.Disk().Fail(simdisk.Sync, 1)
	b.node.segmentsOnly = b.Amount > 0
	return true
}

func (b blow) flip() bool {
	return b.replicas.FlipBit(b.node.id, b.partition, b.Amount, func(segment string, position int) {
		b.clients.ExpectDamage()
		b.node.invert(b.node.storage.folder(b.partition).path+"/"+segment, position)
	})
}

func (b blow) upgrade() bool {
	if b.node.upgraded {
		return false
	}
	b.node.upgraded = true
	b.stop()
	return true
}

func (b blow) jumpClock() bool {
	// The jump may fall in the middle of a turn, in which the broker has already read its clock.
	b.replicas.ObserveClock(b.node.Wall())
	b.node.ShiftWall(b.milliseconds())
	return true
}

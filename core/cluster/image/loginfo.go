package image

import (
	"slices"

	"quipu/core/base/feature"
	"quipu/core/base/ids"
)

// MaxReportEpochs bounds LogDetails.Epochs. Only records above the high watermark add more than one.
const MaxReportEpochs = 16

// LogState says whether a replica can lead with its log.
type LogState uint8

// The states.
const (
	LogSound LogState = iota
	// LogFailed: the log cannot be opened just now. Another report follows when it can.
	LogFailed
	// LogDamaged: the replica has nothing usable. The offsets are those that it once had.
	LogDamaged
	// LogRepaired: the log is usable, but has gaps where records were lost.
	LogRepaired
)

// LogInfo is what a replica has reported of its log, like a response to KIP-966's GetReplicaLogInfo.
type LogInfo struct {
	Node         ids.Node        `cbor:"1,keyasint"`
	LastEpoch    ids.LeaderEpoch `cbor:"2,keyasint"`
	LogEndOffset ids.Offset      `cbor:"3,keyasint"`
	LogDetails
}

// LogDetails is the part of a report that exists from feature.Durability on.
type LogDetails struct {
	State          LogState   `cbor:"5,keyasint,omitempty"`
	LogStartOffset ids.Offset `cbor:"6,keyasint,omitempty"`
	HighWatermark  ids.Offset `cbor:"7,keyasint,omitempty"`
	// Epochs are the log's last leader epochs, back to that of the last batch below the high watermark.
	Epochs []EpochStart `cbor:"8,keyasint,omitempty"`
}

// EpochStart is where a leader epoch's first batch begins.
type EpochStart struct {
	Epoch       ids.LeaderEpoch `cbor:"1,keyasint"`
	StartOffset ids.Offset      `cbor:"2,keyasint"`
}

// epochAt is the leader epoch of an offset below the log end offset, or ids.NoEpoch if the report does not go
// back that far.
func (r *LogInfo) epochAt(offset ids.Offset) ids.LeaderEpoch {
	for _, e := range slices.Backward(r.Epochs) {
		if e.StartOffset <= offset {
			return e.Epoch
		}
	}
	return ids.NoEpoch
}

// logInfo gives a replica's report, or nil.
func (p *Partition) logInfo(node ids.Node) *LogInfo {
	if i := slices.IndexFunc(p.LogInfos, func(r LogInfo) bool { return r.Node == node }); i >= 0 {
		return &p.LogInfos[i]
	}
	return nil
}

// NeedsLogInfo reports whether an election may need a report of the node's log, and whether the node has so far
// reported only LogFailed.
func (im *Image) NeedsLogInfo(id ids.Partition, node ids.Node) (needed, failed bool) {
	p := im.Partition(id)
	if p == nil {
		return false, false
	}
	r := p.logInfo(node)
	if im.Level() < feature.Durability {
		return p.Leader == ids.NoNode && slices.Contains(p.LastKnownELR, node) && r == nil, false
	}
	// A restarted replica reports even while there is a leader, which may want to transfer its leadership to
	// it.
	asked := p.Leader == ids.NoNode && slices.Contains(p.Replicas, node) || slices.Contains(p.RestartedELR, node)
	failed = r != nil && r.State == LogFailed
	return asked && (r == nil || failed), failed
}

// ReportLogInfo describes the sender's logs, for elections that compare them. The controller does not ask: each
// node sees in its own image which reports are needed.
type ReportLogInfo struct {
	Reports []LogReport `cbor:"1,keyasint"`
}

// LogReport is about one partition. It is ignored if the leader epoch has changed, since the log may have too.
type LogReport struct {
	Partition    ids.Partition   `cbor:"1,keyasint"`
	LeaderEpoch  ids.LeaderEpoch `cbor:"2,keyasint"`
	LastEpoch    ids.LeaderEpoch `cbor:"3,keyasint"`
	LogEndOffset ids.Offset      `cbor:"4,keyasint"`
	LogDetails
}

func (r *ReportLogInfo) apply(t *transition) error {
	for _, report := range r.Reports {
		if needed, _ := t.image.NeedsLogInfo(report.Partition, t.sender); !needed || t.image.Partition(report.Partition).LeaderEpoch != report.LeaderEpoch {
			continue
		}
		info := LogInfo{Node: t.sender, LastEpoch: report.LastEpoch, LogEndOffset: report.LogEndOffset}
		if t.image.Level() >= feature.Durability {
			info.LogDetails = report.LogDetails
		}
		t.changePartition(report.Partition, func(pc *partitionChange) {
			pc.forgetLogInfo(t.sender)
			pc.LogInfos = append(pc.LogInfos, info)
		})
	}
	return nil
}

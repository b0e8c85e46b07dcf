package image

import (
	"slices"

	"quipu/core/base/feature"
	"quipu/core/base/ids"
)

// MaxReportEpochs bounds the leader epochs in a report. Only uncommitted records span more than one.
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

// LogInfo is what a replica has said of its log.
type LogInfo struct {
	Node         ids.Node        `cbor:"1,keyasint"`
	LastEpoch    ids.LeaderEpoch `cbor:"2,keyasint"`
	LogEndOffset ids.Offset      `cbor:"3,keyasint"`
	LogDetails
}

// LogDetails is what reports say from feature.Durability on.
type LogDetails struct {
	State          LogState   `cbor:"5,keyasint,omitempty"`
	LogStartOffset ids.Offset `cbor:"6,keyasint,omitempty"`
	HighWatermark  ids.Offset `cbor:"7,keyasint,omitempty"`
	// Epochs are the log's last leader epochs, back to that of its last committed batch.
	Epochs []EpochStart `cbor:"8,keyasint,omitempty"`
}

// EpochStart is where a leader epoch's first batch begins.
type EpochStart struct {
	Epoch       ids.LeaderEpoch `cbor:"1,keyasint"`
	StartOffset ids.Offset      `cbor:"2,keyasint"`
}

// epochAt is the leader epoch of an offset below End, or ids.NoEpoch if the report does not say.
func (r *LogInfo) epochAt(offset ids.Offset) ids.LeaderEpoch {
	for _, e := range slices.Backward(r.Epochs) {
		if e.StartOffset <= offset {
			return e.Epoch
		}
	}
	return ids.NoEpoch
}

func (p *Partition) logInfo(node ids.Node) *LogInfo {
	if i := slices.IndexFunc(p.LogInfos, func(r LogInfo) bool { return r.Node == node }); i >= 0 {
		return &p.LogInfos[i]
	}
	return nil
}

// NeedsLogInfo reports whether an election may need to know what the node's log holds,
// and whether the node has said so far only that the log has failed.
func (im *Image) NeedsLogInfo(id ids.Partition, node ids.Node) (awaits, failed bool) {
	p := im.Partition(id)
	if p == nil {
		return false, false
	}
	r := p.logInfo(node)
	if im.Level() < feature.Durability {
		return p.Leader == ids.NoNode && slices.Contains(p.LastKnownELR, node) && r == nil, false
	}
	// A leader may hand over to a restarted replica, which cannot be asked then.
	asked := p.Leader == ids.NoNode && slices.Contains(p.Replicas, node) || slices.Contains(p.RestartedELR, node)
	failed = r != nil && r.State == LogFailed
	return asked && (r == nil || failed), failed
}

// ReportLogInfo tells what the sender's logs hold, for elections that compare them.
type ReportLogInfo struct {
	Reports []LogReport `cbor:"1,keyasint"`
}

// LogReport is about one partition. It counts only in that leader epoch.
type LogReport struct {
	Partition    ids.Partition   `cbor:"1,keyasint"`
	LeaderEpoch  ids.LeaderEpoch `cbor:"2,keyasint"`
	LastEpoch    ids.LeaderEpoch `cbor:"3,keyasint"`
	LogEndOffset ids.Offset      `cbor:"4,keyasint"`
	LogDetails
}

func (r *ReportLogInfo) apply(t *transition) error {
	for _, report := range r.Reports {
		if awaits, _ := t.image.NeedsLogInfo(report.Partition, t.sender); !awaits || t.image.Partition(report.Partition).LeaderEpoch != report.LeaderEpoch {
			continue
		}
		said := LogInfo{Node: t.sender, LastEpoch: report.LastEpoch, LogEndOffset: report.LogEndOffset}
		if t.image.Level() >= feature.Durability {
			said.LogDetails = report.LogDetails
		}
		t.changePartition(report.Partition, func(d *partitionChange) {
			d.forgetLogInfo(t.sender)
			d.LogInfos = append(d.LogInfos, said)
		})
	}
	return nil
}

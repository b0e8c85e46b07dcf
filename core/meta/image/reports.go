package image

import (
	"slices"

	"quipu/core/feature"
	"quipu/core/ids"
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

// LogEnd is what a replica has said of its log.
type LogEnd struct {
	Node      ids.Node        `cbor:"1,keyasint"`
	LastEpoch ids.LeaderEpoch `cbor:"2,keyasint"`
	End       ids.Offset      `cbor:"3,keyasint"`
	LogDetails
}

// LogDetails is what reports say from feature.Durability on.
type LogDetails struct {
	State         LogState   `cbor:"5,keyasint,omitempty"`
	Start         ids.Offset `cbor:"6,keyasint,omitempty"`
	HighWatermark ids.Offset `cbor:"7,keyasint,omitempty"`
	// Epochs are the log's last leader epochs, back to that of its last committed batch.
	Epochs []EpochStart `cbor:"8,keyasint,omitempty"`
}

// EpochStart is where a leader epoch's first batch begins.
type EpochStart struct {
	Epoch  ids.LeaderEpoch `cbor:"1,keyasint"`
	Offset ids.Offset      `cbor:"2,keyasint"`
}

// epochAt is the leader epoch of an offset below End, or ids.NoEpoch if the report does not say.
func (r *LogEnd) epochAt(offset ids.Offset) ids.LeaderEpoch {
	for _, e := range slices.Backward(r.Epochs) {
		if e.Offset <= offset {
			return e.Epoch
		}
	}
	return ids.NoEpoch
}

func (p *Partition) report(node ids.Node) *LogEnd {
	if i := slices.IndexFunc(p.Reports, func(r LogEnd) bool { return r.Node == node }); i >= 0 {
		return &p.Reports[i]
	}
	return nil
}

// AwaitsReport reports whether an election may need to know what the node's log holds,
// and whether the node has said so far only that the log has failed.
func (im *Image) AwaitsReport(id ids.Partition, node ids.Node) (awaits, failed bool) {
	p := im.Partition(id)
	if p == nil {
		return false, false
	}
	r := p.report(node)
	if im.Level() < feature.Durability {
		return p.Leader == ids.NoNode && slices.Contains(p.LastKnown, node) && r == nil, false
	}
	// A leader may hand over to a restarted replica, which cannot be asked then.
	asked := p.Leader == ids.NoNode && slices.Contains(p.Replicas, node) || slices.Contains(p.Restarted, node)
	failed = r != nil && r.State == LogFailed
	return asked && (r == nil || failed), failed
}

// ReportLogEnds tells what the sender's logs hold, for elections that compare them.
type ReportLogEnds struct {
	Reports []Report `cbor:"1,keyasint"`
}

// Report is about one partition. It counts only in that leader epoch.
type Report struct {
	Partition   ids.Partition   `cbor:"1,keyasint"`
	LeaderEpoch ids.LeaderEpoch `cbor:"2,keyasint"`
	LastEpoch   ids.LeaderEpoch `cbor:"3,keyasint"`
	End         ids.Offset      `cbor:"4,keyasint"`
	LogDetails
}

func (r *ReportLogEnds) apply(t *transition) error {
	for _, report := range r.Reports {
		if awaits, _ := t.image.AwaitsReport(report.Partition, t.from); !awaits || t.image.Partition(report.Partition).LeaderEpoch != report.LeaderEpoch {
			continue
		}
		said := LogEnd{Node: t.from, LastEpoch: report.LastEpoch, End: report.End}
		if t.image.Level() >= feature.Durability {
			said.LogDetails = report.LogDetails
		}
		t.edit(report.Partition, func(d *draft) {
			d.forgetReport(t.from)
			d.Reports = append(d.Reports, said)
		})
	}
	return nil
}

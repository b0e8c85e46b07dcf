package replica

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/replication/imports"
	"quipu/core/storage/record"
)

var (
	// A producer's batch would take offsets that belong to the source's next records, and no import could go on.
	importRefusesProducers = guard.NewRule(88, "import-refuses-producers", "KIP-1279")
	// So would a marker. A transaction can have the partition without a single record in it.
	importDropsMarkers = guard.NewRule(89, "import-drops-markers", "KIP-1279")
)

// checkNotImporting refuses the batch of a producer, or a dead letter, while the topic is being imported.
func (l *Leader) checkNotImporting(header *record.Header) error {
	if r := l.replica; r.settings.Importing() && !header.Control() && l.manager.Guard.Enabled(importRefusesProducers) {
		return apierr.New(kerr.PolicyViolation, "topic %s is being filled by quipu mirror or quipu restore (its %s is set), and takes no writes until the cutover or the restore has finished",
			r.topic, settings.ImportState)
	}
	return nil
}

// DropsMarker reports that a producer's marker must not be appended: the topic is being imported, and it has no records there to decide.
func (l *Leader) DropsMarker(producer ids.Producer) bool {
	if !l.replica.settings.Importing() {
		return false
	}
	_, known := l.replica.log.ProducerState().Lookup(producer)
	return !known && l.manager.Guard.Enabled(importDropsMarkers)
}

// ImportPosition is how far the log has been imported, committed or not. It fails with an API error if the log ends in other records.
func (l *Leader) ImportPosition() (imports.Position, error) {
	log := l.replica.log
	epoch, imported := log.SourceEpoch()
	if !imported && log.NextOffset() > 0 {
		return imports.Position{}, apierr.New(kerr.PolicyViolation, "%s holds other records than imported ones, up to offset %d, and an import would mix with them", l.replica.name(), log.NextOffset()-1)
	}
	return imports.Position{Offset: log.NextOffset(), Epoch: epoch}, nil
}

// AppendImported is [Leader.Append] with acks=all for batches that keep their offsets. Those must rise from the log's end, and the
// first batch of a leader epoch must begin exactly there.
func (l *Leader) AppendImported(batches []record.Batch, written func()) error {
	r := l.replica
	err := l.checkLeads(AcksAll)
	if err == nil {
		if err = r.checkDiskSpace(); err != nil {
			l.stall.noteRejectedWrite()
		}
	}
	if err != nil {
		written()
		return err
	}
	for i := range batches {
		l.countBytesIn(&batches[i])
	}
	r.log.AppendImported(batches, l.epoch, written)
	l.stall.noteWrite(r.log.NextOffset(), AcksAll)
	return nil
}

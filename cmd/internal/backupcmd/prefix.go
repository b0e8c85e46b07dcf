package backupcmd

import (
	"slices"

	"quipu/cmd/internal/backup"
	"quipu/cmd/internal/transfer"
	"quipu/core/base/ids"
	"quipu/core/replication/imports"
	"quipu/core/storage/record"
)

const (
	remarkGap       = "records were deleted before any backup had them, and some may be from before --until, in"
	remarkCompacted = "compaction ran between the backups around --until, so a key that changed between the earlier one and that time may be as it was in that backup, in"
)

// addPrefix has a topic begin with records of the last backup before --until, where the backup after that time has lost them.
// Their loss, by DeleteRecords, retention or compaction, may be the very mistake that the restore is to undo.
func (r *restorer) addPrefix(t *chosen) {
	if t.previous == nil {
		return
	}
	whole, prefix := *t.Topic, *t.previous.Topic
	whole.Partitions, prefix.Partitions = slices.Clone(whole.Partitions), slices.Clone(prefix.Partitions[:min(len(prefix.Partitions), len(whole.Partitions))])
	compacted := (&transfer.Topic{Settings: whole.Settings}).Compacted() || (&transfer.Topic{Settings: prefix.Settings}).Compacted()
	for i := range prefix.Partitions {
		earlier, later, name := &prefix.Partitions[i], &whole.Partitions[i], transfer.Partition{Topic: r.name(*t), Index: int32(i)}.String()
		savedAnew := later.Since != earlier.Since
		if later.Start > earlier.End {
			r.remarks.add(remarkGap, name)
		}
		switch {
		case later.Start >= earlier.End:
		case later.End < earlier.End || savedAnew && later.Rewritten: // the two are of different logs
			earlier.End = 0
		case savedAnew && compacted:
			r.remarks.add(remarkCompacted, name)
		default:
			earlier.End = later.Start
		}
		if earlier.End <= earlier.Start || earlier.Contents.Records == 0 {
			*earlier = backup.Partition{}
			continue
		}
		later.Start = earlier.Start
		both := later.Contents
		both.Add(earlier.Contents)
		if !savedAnew { // most of it is in both
			both.Bytes, both.Records = max(later.Contents.Bytes, earlier.Contents.Bytes), max(later.Contents.Records, earlier.Contents.Records)
		}
		later.Contents = both
		t.Topic, t.prefix = &whole, &chosen{Topic: &prefix, from: t.previous.from, isPrefix: true}
	}
}

// withPrefixes gives what is to be imported, in steps of one backup each. A topic's prefix is in an earlier step than the topic.
func withPrefixes(topics []chosen) (steps [][]chosen) {
	for _, parts := range [][]chosen{prefixesOf(topics), topics} {
		for _, m := range backupsOf(parts) {
			steps = append(steps, takenFrom(parts, m))
		}
	}
	return steps
}

func prefixesOf(topics []chosen) (prefixes []chosen) {
	for _, t := range topics {
		if t.prefix != nil {
			prefixes = append(prefixes, *t.prefix)
		}
	}
	return prefixes
}

// batchesBelow keeps the batches that begin below an offset, and tells where those end.
func batchesBelow(batches []byte, offset ids.Offset) (kept []byte, end imports.Position, _ error) {
	at := 0
	for at < len(batches) {
		batch, err := record.Parse(batches[at:])
		if err != nil {
			return nil, end, err
		} else if batch.BaseOffset >= offset {
			break
		}
		epoch, _ := batch.SourceEpoch()
		at, end = at+len(batch.Bytes), imports.Position{Offset: batch.NextOffset(), Epoch: epoch}
	}
	return batches[:at], end, nil
}

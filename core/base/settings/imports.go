package settings

import "quipu/core/base/feature"

// The settings of a topic that is, or was, filled by an import.
const (
	// ImportState is set for as long as the topic takes imports, and so no producer's records.
	ImportState = "quipu.import.state"
	// ImportSource says what the topic is a copy of. It stays when the import ends.
	ImportSource = "quipu.import.source"
	// ImportCaughtUp is a mirror's note of when it last had all of a compacted topic.
	ImportCaughtUp = "quipu.import.caught.up.ms"
)

// The values of [ImportState]. A topic takes imports in both. Groups' offsets are copied for one of them, and refused in
// the other, so those that a mirror read some time ago cannot overwrite the final ones of a cutover.
const (
	Importing   = "importing"
	CuttingOver = "cutover"
)

var importRows = []row[Topic]{
	honoured(ImportState, oneOf(Importing, CuttingOver), "", func(t *Topic) any { return &t.ImportState },
		"Set by quipu mirror and quipu restore while they fill the topic. It then refuses producers, and retention and compaction wait. Unsetting it opens the topic for writes, for good.").
		since(feature.Imports).internal(),
	honoured(ImportSource, texts, "", func(t *Topic) any { return &t.ImportSource },
		"The cluster and topic that quipu mirror or quipu restore has filled the topic from.").since(feature.Imports).internal(),
	honoured[Topic](ImportCaughtUp, longs(0), "", nil,
		"The time at which quipu mirror last had all the records of this compacted topic. After more than delete.retention.ms it looks for missed tombstones.").since(feature.Imports).internal(),
}

// Importing reports whether the topic takes imports, in place of producers' records.
func (t *Topic) Importing() bool { return t.ImportState != "" }

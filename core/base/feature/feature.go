// Package feature numbers the sets of rules and formats that a cluster can run by,
// as Kafka's metadata.version does.
//
// A cluster has one level, which is part of its metadata and only rises. The
// controller raises it when every node runs a release that knows the next. Until
// then no node stores or sends anything that the oldest release among them would
// misread, so nodes can be upgraded one at a time.
//
// Elections and the checks of settings run as metadata records are applied, so each
// record is applied by the rules of the level in force at its index. The rules of an
// old level stay for as long as a released Raft log can need them.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package feature

// Name is what ApiVersions calls the level.
const Name = "quipu.version"

// Level is a feature level. The first release knows of none, so whatever it has
// stored or sent decodes as 0: read a level from outside through [Level.OrInitial].
type Level int16

// The levels.
const (
	// Initial is that of the first release.
	Initial Level = 1
	// Durability trusts a replica by what its node can show, and not by a clean stop
	// alone. It brings write.caching, and more settings.
	Durability Level = 2
	// WriteAheadLog lets a node keep acknowledged records in a write-ahead log, which an older release would not replay.
	WriteAheadLog Level = 3

	// VoterChanges lets nodes be promoted and demoted, and a cluster be recovered from a minority.
	VoterChanges Level = 3

	// Listeners lets a node register an address for each of its named listeners.
	Listeners Level = 3

	// Queues brings share groups and their settings.
	Queues Level = 3
	// Quotas brings client quotas.
	Quotas Level = 3
	// Imports brings topics that take batches at the offsets which those name.
	Imports Level = 3
	// Highest is the last level that this release knows.
	Highest = WriteAheadLog
)

// OrInitial gives the level that a stored or received number stands for.
func (l Level) OrInitial() Level { return max(l, Initial) }

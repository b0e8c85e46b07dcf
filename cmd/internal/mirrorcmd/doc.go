// Package mirrorcmd is `quipu mirror`: it copies topics from any cluster that speaks Kafka's protocol, with their offsets.
//
// Package transfer reads and writes. This one decides what to copy, and when:
//
//	follow.go       the two loops of a running mirror
//	catalog.go      one of them: topics, settings, groups' offsets, ACLs, users and quotas
//	records.go      the other: a cursor for each partition, which starts where its copy ends
//	tombstones.go   finding out whether a compacted copy has missed a deletion
//	cutover.go      the last copy, the checks, and opening the topics
//	dryrun.go       what would happen
//
// A mirror stores nothing. All that the next run needs is in the target: where each
// copy ends, and in the topics' quipu.import settings what it is a copy of.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package mirrorcmd

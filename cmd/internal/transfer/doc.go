// Package transfer copies topics with their offsets. It is the one reader and the one writer of quipu mirror, backup and restore.
//
// A [Source] is any cluster that speaks Kafka's protocol, and is only read:
//
//	catalog.go   topics and their settings, groups' offsets and settings, ACLs
//	reader.go    committed records, as the source's own batches
//
// A [Target] is a Quipu cluster:
//
//	topics.go    makes topics in the importing state, and opens them for writes
//	writer.go    imports chunks, and says where each copy ends
//	groups.go    commits groups' offsets, and sets their settings and ACLs
//
// A copy takes these steps, and after a crash takes them again from the top:
//
//  1. [Cluster.Catalog], and then [Cluster.Spans]. So no group's offset is ahead of the records.
//  2. [Target.Prepare], and [Target.Positions] for where to go on.
//  3. [Source.Read], with [Target.Write] for its chunks.
//  4. [Target.CommitOffsets], [Target.SetGroupSettings] and [Target.CreateACLs].
//  5. [Target.Open].
//
// Package imports has the protocol, and why it is safe to repeat. Memory does not grow with the
// data: at most maxResponses fetch responses are held at a time, however many partitions and brokers there are.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package transfer

// Package share is what a share-partition's leader and its group's coordinator say to each other.
//
// The leader of a partition decides who gets which record (core/share). The group's coordinator
// stores the outcome, in its partition of __consumer_offsets, as the pages of package progress.
// Kafka has a coordinator of its own for that, on __share_group_state. Keeping the state with its
// group makes each reset or deletion of offsets one atomic step with the check that the group is empty.
//
//	leader ── Load ────▶ coordinator   gives the state and a new token, which fences all earlier ones
//	leader ── Write ───▶ coordinator   stores an update, and answers once it is committed
//	leader ── Confirm ─▶ coordinator   says whether the token still counts
//	leader ◀─ Describe ─ coordinator   asks how far the log goes, and what is in flight
//	leader ── Append ──▶ leader        writes dead letters to another partition
//
// Like every package outside quipu/node, it is there to be read, not imported.
package share

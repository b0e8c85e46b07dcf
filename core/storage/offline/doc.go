// Package offline reads and repairs logs with no node running on them. It is what
// quipu log dump, verify and repair are made of.
//
// [Inspect] finds the logs in a folder. [Log.Walk] reads one through, and unlike
// recovery it goes on after damage, at the next batch that it can trust.
// [Inventory.Repair] rewrites the damaged segments with the batches that a walk keeps.
//
// It reads files through the same packages as a node does, so the two cannot disagree
// on what the bytes mean. It knows nothing of the live log. Every call blocks.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package offline

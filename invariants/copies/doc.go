// Package copies compares a partition that was imported with its source.
//
// Both are read as a consumer would: [Decode] is franz-go's, and shares no code with the importers or the broker.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package copies

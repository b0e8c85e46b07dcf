// Package progress is what is stored of a share-partition: which records are settled, how often
// the others have been delivered, and which are becoming dead letters. It is pure.
//
// A [Map] has an end offset. Everything from there on is undelivered. Below it, everything is
// settled unless a page says otherwise. A page covers 4,096 offsets, as runs of one state, and
// exists only while one of them is unsettled. So a million records that wait cost a few hundred
// small pages, a billion accepted ones behind them cost nothing, and an acknowledgement rewrites
// only the pages that it touches.
//
// Each page is a record with a key of its own, so compaction leaves exactly the live state.
// Kafka stores snapshots and updates instead, which a coordinator must merge. Here it only keeps bytes.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package progress

// Package inflight is the state machine of one share-partition (KIP-932): which records may be
// delivered, who holds them, and what becomes of them. It is pure: it is given the time, and
// writes what must be stored to a [progress.Map].
//
//	Add ─▶ delayed, backingOff ─▶ behindKey ─▶ ready ─▶ acquired ─┬▶ settling ───▶ (settled)
//	                  ▲                                           ├▶ releasing ─┐
//	                  └───────────────────────────────────────────│─────────────┘
//	                                                              └▶ rejecting ─▶ letter ─▶ settling
//
// A record leaves settling, releasing and rejecting only when that change has been stored. Until then
// nobody can acquire it, and it holds back its key. So a failover can take back no step that a later
// one has relied on. A change is never rolled back: its owner stores it, or drops the whole machine.
//
// Under order by key, the unsettled records of a key form a list in order of offset, of which only
// the first is ever ready. Records are added in order of offset, so none can overtake one that was passed over.
//
// Kafka limits the distance from the first unsettled record to the last acquired, so one slow record
// soon stops its partition. Here only the locks count, and a record that waits costs 13 bytes, 8 more
// with a due time and 17 more with a key (table.go, keys.go).
//
// Like every package outside quipu/node, it is there to be read, not imported.
package inflight

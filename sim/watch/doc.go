// Package watch looks at each broker after every turn of its event loop, and
// shows the replica checker its metadata and its replicas' offsets. The checker
// compares those with the bytes on all disks, so a run ends at the event that
// breaks a promise, and not at the later read that would have shown it.
//
// It also shows package consensus each Raft message, and package elections each change of the
// metadata (rules.go). What a topic is promised it takes from package terms (terms.go).
//
// The same observations give the trace its lines about leaders, ISRs and high
// watermarks, and the report its timeline (trace.go). A watcher schedules no
// event and draws no random number, so a run is the same whether or not it is traced.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package watch

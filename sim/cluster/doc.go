// Package cluster builds a cluster of real brokers in a simulated world. The
// simulator, the lessons and the scripted tests (sim/rig) all get theirs here.
//
// It gives each node a machine, its addresses and the list of voters, and starts
// a broker on it when asked. It decides nothing: when a node starts, and what its
// exit means, is for the caller.
//
// It also shows what a node holds, in the checkers' plain data: its metadata and
// its replicas' offsets (view.go), and the segments on its disk (storage.go).
//
// Like every package outside quipu/node, it is there to be read, not imported.
package cluster

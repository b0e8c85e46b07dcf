// Package controller is what the Raft leader does besides leading.
//
// That is little, because every choice that follows from the cluster's state is
// made in [image.Image.Apply], on all nodes alike. Left over is what needs a
// clock: noticing that a node has fallen silent, that a replica has been away too
// long, and that a preferred leader has been back for long enough. The controller
// also puts the other nodes' requests into the log.
//
// Nothing here is stored, and nothing here has to be right for data to be safe.
// A new controller starts every clock afresh. A deposed one proposes in vain, and
// a mistaken one fences a live node, which then asks to be let back in.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package controller

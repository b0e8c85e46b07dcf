// Package controller is what the Raft leader does as the active controller.
//
// That is much less than in KRaft, because every decision that follows from the metadata is made in
// [image.Image.Apply], on all nodes alike. What is left needs a clock or a heartbeat:
//
//   - fencing a node whose session has expired (controller.go);
//   - making a replica stale that has been out of sync for too long (stale.go);
//   - preferred leader elections (preferred.go);
//   - raising the feature level (levels.go).
//
// The controller also proposes the other nodes' requests.
//
// Nothing here is stored, and a new controller starts every timer afresh. Timing need not be right for data to be
// safe: a deposed controller's proposals are never committed, and a live node that is fenced by mistake asks to be
// unfenced.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package controller

// Package quotas judges what one node lets one client do under a byte rate quota.
//
// A node counts a request at some moment between its sending and its answer, and counts more than the
// bytes of its records. So a token bucket that takes the earliest moment, and only those bytes, is never
// deeper in debt than the node's own. Whatever that bucket forbids, the node must not have done.
//
// Exact throttle times, precedence and progress can be known only without faults: see quipu/sim/conformance.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package quotas

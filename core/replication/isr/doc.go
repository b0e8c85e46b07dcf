// Package isr is the arithmetic of a partition's leader: who belongs among the
// in-sync replicas (membership.go), and how far the high watermark may advance
// (highwatermark.go).
//
// Both are functions of one [State], which the leader fills in when it needs an
// answer. They read no clock, send nothing and change nothing, so each rule is a
// row in a table test. Package replica acts on the answers.
//
// The two rules serve one promise: every replica that the controller could elect
// has every record below the high watermark. So the high watermark waits for all
// who are in the ISR or may be, and a follower joins only when it has all that
// this leader or an earlier one may have committed.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package isr

// Package liveness decides when a partition must take writes although faults go on.
//
// Healing every node before checking for progress would hide a cluster that waits for ever
// for one dead or half-broken node. So the simulator first heals only some nodes, and then
// requires each partition to acknowledge a write, unless it has one of a fixed list of excuses.
package liveness

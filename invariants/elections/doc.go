// Package elections holds the cluster's metadata to the rules that docs/architecture.md gives:
// who leads, who is in an ISR or eligible, who is fenced or stale, and where a new partition goes.
//
// Package replicas fails only once a broken rule has put a record at risk. Many rules are there
// for availability, or as a second defence, and could be broken for long without that.
//
//	state.go    what must hold of the metadata at every Raft index
//	change.go   what one record may change, and what it must
//
// Like every package outside quipu/node, it is there to be read, not imported.
package elections

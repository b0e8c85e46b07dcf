// Package recovery is `quipu recover`: it brings a cluster back from the data folders of a minority, as etcd's
// --force-new-cluster does.
//
// The folder with the newest metadata becomes the only voter. That copy may lack changes that the lost majority
// committed, and nothing shows how many. So the recovery trusts no ISR and no counter in it (image.Recover), and its
// Raft group keeps apart from the old one (package quorum). The other survivors give up their metadata and keep their
// logs, which the elections then compare.
//
// A recovery writes one file in the first folder, and renames one folder in each of the others. The node does the
// rest as it starts. So it destroys nothing, and can be interrupted and repeated at any point.
//
// The functions here do I/O, on the folders of nodes that have stopped.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package recovery

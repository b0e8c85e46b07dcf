// Package quota says which client quotas a cluster has, and which of them applies to a client
// (KIP-13, KIP-55, KIP-124). It is plain data: package clientquota holds clients to it.
//
// A quota belongs to an [Entity], which names a user, a client id or both. Either name can be
// the default, which stands for each user or client id that has no quota of its own.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package quota

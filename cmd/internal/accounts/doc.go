// Package accounts copies users and quotas from one cluster to another, for mirror, backup and restore.
//
// Kafka's protocol gives out no credentials. Quipu does, under auth.KeysTag, to a caller with CLUSTER_ACTION
// on the cluster. From any other broker only the users' names can be had.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package accounts

// Package datadir keeps the two files that speak for a whole data folder. The format
// file says which node and cluster it belongs to, as Kafka's meta.properties does.
// The clean-shutdown file says that the last run synced everything before it stopped (KIP-966).
//
// Like every package outside quipu/node, it is there to be read, not imported.
package datadir

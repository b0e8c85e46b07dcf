// Package sharegroup is a share group on its coordinator (KIP-932): its members, and what the
// leaders of its partitions have stored.
//
// Members need not agree on anything, since a partition's leader locks single records. So each is
// assigned every partition of the topics that it subscribes to, at once, and there is no rebalance.
// Kafka spreads the partitions where there are more of them than members. Then a member that is
// stuck leaves its partitions without a reader, which is what a queue is there to avoid.
//
// Each partition's state is a head and some pages (package progress), which are only kept and given
// back. As with members, a change is made in memory and then written, and its reply waits for the commit.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package sharegroup

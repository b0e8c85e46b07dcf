// Package nodetest runs a real, replicated Quipu cluster inside a Go test.
//
//	func TestOrdersSurviveAFailover(t *testing.T) {
//		cluster := nodetest.Start(t, nodetest.Nodes(3))
//		cluster.CreateTopic("orders", 1)
//		client, err := kgo.NewClient(kgo.SeedBrokers(cluster.Addrs()...))
//		...
//		cluster.Kill(cluster.Leader("orders", 0))
//		...
//	}
//
// Each node is the broker that `quipu serve` runs, on free loopback ports and a
// temporary folder, so any Kafka client can use it. When the test ends, no
// goroutine, socket or file is left. If it has failed, the nodes' log is printed.
//
// Nodes are numbered from 1, as clients see them. Like [testing.T.Fatal], the
// methods of a [Cluster] other than Addrs belong on the test's own goroutine, and
// end the test if they cannot do their job.
package nodetest

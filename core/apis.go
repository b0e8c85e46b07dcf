package core

import (
	"quipu/core/access"
	"quipu/core/admin"
	"quipu/core/auth"
	"quipu/core/feature"
	"quipu/core/journal"
	"quipu/core/produce"
	"quipu/core/txn"
	"quipu/core/wire"
)

// The limits on a request's size.
const (
	small = 64 << 10
	// large has room for a request that names 10,000 topics of the longest name.
	large = 4 << 20
)

// features are the protocol levels that ApiVersions gives as settled.
func (b *Broker) features() []wire.Feature {
	return []wire.Feature{
		{Name: "transaction.version", Level: txn.Version, Min: txn.Version, Max: txn.Version},
		{Name: feature.Name, Level: int16(b.cluster.Image().Level()), Min: int16(feature.Initial), Max: int16(b.cluster.HighestLevel())},
	}
}

// APIs lists what a broker serves, for reading: the rows' handlers cannot be used.
func APIs() []wire.API { return new(handlers).apis() }

// apis is the one table of what is served. ApiVersions, routing, the limits on
// frames, authorization and docs/compatibility.md all follow from it.
func (h *handlers) apis() []wire.API {
	return []wire.API{
		wire.Serve(0, 5, small, wire.APIVersions).Needs(access.Strangers),
		wire.Serve(0, 1, small, access.SASLHandshake).Needs(access.Strangers),
		wire.Serve(0, 2, small, access.SASLAuthenticate).Needs(access.Strangers),

		// Versions 0 to 2 carry a record format that is long gone, and are refused. But
		// librdkafka silently turns compression off unless they are advertised.
		wire.Serve(3, 13, produce.MaxRequestBytes, h.produce.Produce).Needs(access.Produce).
			AdvertisedFrom(0).Prepared(produce.Screen, produce.Prepare).Weighed(produce.Weigh).Pipelined().Ahead(h.produce.Ahead),
		wire.Serve(0, 5, small, h.producerIDs.InitProducerID).AnyNode().Needs(access.InitProducerID).Paced(),
		wire.Serve(4, 18, large, h.fetch.Fetch).Needs(access.Fetch),
		wire.Serve(1, 11, large, h.offsets.ListOffsets).Needs(access.ListOffsets).Paced(),
		wire.Serve(2, 4, large, h.offsets.OffsetForLeaderEpoch).Needs(access.OffsetForLeaderEpoch).Paced(),
		wire.Serve(0, 2, large, h.offsets.DeleteRecords).Needs(access.DeleteRecords).Paced(),

		wire.Serve(0, 13, large, h.admin.Metadata).AnyNode().Needs(access.Metadata).Paced(),
		wire.Serve(0, 2, small, h.admin.DescribeCluster).Needs(access.DescribeCluster),
		wire.Serve(2, 7, large, h.admin.CreateTopics).Needs(access.CreateTopics).Paced(),
		wire.Serve(1, 6, large, h.admin.DeleteTopics).Needs(access.DeleteTopics).Paced(),
		wire.Serve(0, 3, large, h.admin.CreatePartitions).Needs(access.CreatePartitions).Paced(),
		wire.Serve(1, 4, large, h.admin.DescribeConfigs).Needs(access.DescribeConfigs).Paced(),
		wire.Serve(0, 2, large, h.admin.AlterConfigs).Needs(access.AlterConfigs).Paced(),
		wire.Serve(0, 1, large, h.admin.IncrementalAlterConfigs).Needs(access.IncrementalAlterConfigs).Paced(),
		wire.Serve(0, 1, small, h.admin.ListConfigResources).Needs(access.Cluster(auth.DescribeConfigs)).Paced(),

		wire.Serve(0, 0, large, h.admin.DescribeTopicPartitions).Needs(access.DescribeTopicPartitions).Paced(),
		wire.Serve(0, 1, large, h.admin.AlterPartitionReassignments).Needs(access.Cluster(auth.Alter)).Paced(),
		wire.Serve(0, 0, large, h.admin.ListPartitionReassignments).Needs(access.Cluster(auth.Describe)).Paced(),
		wire.Serve(0, 2, large, h.admin.ElectLeaders).Needs(access.ElectLeaders).Paced(),
		wire.Serve(1, 5, large, h.admin.DescribeLogDirs).Needs(access.Cluster(auth.Describe)).Paced(),
		wire.Serve(0, 2, small, h.admin.DescribeQuorum).Needs(access.Cluster(auth.Describe)),
		wire.Serve(0, 0, small, h.admin.UnregisterBroker).Needs(access.Cluster(auth.Alter)),

		wire.Serve(0, 6, large, h.admin.FindCoordinator).AnyNode().Needs(access.FindCoordinator),
		wire.Serve(2, 10, large, h.groups.OffsetCommit).Needs(access.OffsetCommit).Pipelined(),
		wire.Serve(1, 10, large, h.groups.OffsetFetch).Needs(access.OffsetFetch).Paced(),
		wire.Serve(0, 0, large, h.groups.OffsetDelete).Needs(access.OffsetDelete),
		wire.Serve(0, 9, large, h.groups.JoinGroup).Needs(access.JoinGroup),
		wire.Serve(0, 5, journal.MaxAppendBytes, h.groups.SyncGroup).Needs(access.SyncGroup),
		wire.Serve(0, 4, small, h.groups.Heartbeat).Needs(access.Heartbeat),
		wire.Serve(0, 5, large, h.groups.LeaveGroup).Needs(access.LeaveGroup),
		wire.Serve(0, 1, large, h.groups.ConsumerGroupHeartbeat).Needs(access.ConsumerGroupHeartbeat),
		wire.Serve(0, 1, large, h.groups.ConsumerGroupDescribe).Needs(access.ConsumerGroupDescribe).Paced(),
		wire.Serve(0, 6, large, h.groups.DescribeGroups).Needs(access.DescribeGroups).Paced(),
		wire.Serve(0, 5, small, h.groups.ListGroups).Needs(access.ListGroups).Paced(),
		wire.Serve(0, 3, large, h.groups.DeleteGroups).Needs(access.DeleteGroups),

		// Versions 4 and 5 of AddPartitionsToTxn are for Kafka's brokers. Ours use the peer port.
		wire.Serve(0, 3, large, h.transactions.AddPartitionsToTxn).Needs(access.AddPartitionsToTxn),
		wire.Serve(0, 4, small, h.transactions.AddOffsetsToTxn).Needs(access.AddOffsetsToTxn),
		wire.Serve(0, 6, large, h.groups.TxnOffsetCommit).Needs(access.TxnOffsetCommit),
		wire.Serve(0, 5, small, h.transactions.EndTxn).Needs(access.EndTxn),
		wire.Serve(0, 0, large, h.transactions.DescribeTransactions).Needs(access.DescribeTransactions).Paced(),
		wire.Serve(0, 2, large, h.transactions.ListTransactions).Needs(access.ListTransactions).Paced(),
		wire.Serve(0, 0, large, h.participant.DescribeProducers).Needs(access.DescribeProducers).Paced(),
		wire.Serve(1, 2, small, h.participant.WriteTxnMarkers).Needs(access.WriteTxnMarkers),

		wire.Serve(0, 0, large, h.security.DescribeUserSCRAMCredentials).Needs(access.Cluster(auth.Describe)).Paced(),
		wire.Serve(0, 0, large, h.security.AlterUserSCRAMCredentials).Needs(access.AlterUserSCRAMCredentials).Paced(),
		wire.Serve(1, 3, small, h.security.DescribeACLs).Needs(access.Cluster(auth.Describe)).Paced(),
		wire.Serve(1, 3, large, h.security.CreateACLs).Needs(access.CreateACLs).Paced(),
		wire.Serve(1, 3, large, h.security.DeleteACLs).Needs(access.DeleteACLs).Paced(),
		wire.Serve(0, 1, small, admin.DescribeClientQuotas).Needs(access.Cluster(auth.DescribeConfigs)),
	}
}

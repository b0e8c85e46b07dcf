package core

import (
	"quipu/core/api/access"
	"quipu/core/api/produce"
	"quipu/core/base/feature"
	"quipu/core/coordinator/runtime"
	"quipu/core/coordinator/txn"
	"quipu/core/protocol/auth"
	"quipu/core/protocol/wire"
)

// The limits on a request's size.
const (
	// smallRequest is for an API whose requests have no long lists.
	smallRequest = 64 << 10
	// largeRequest has room for a request that names 10,000 topics of the longest name.
	largeRequest = 4 << 20
)

// features are the finalized features that ApiVersions lists (KIP-584).
func (b *Broker) features() []wire.Feature {
	features := []wire.Feature{
		{Name: "transaction.version", Level: txn.Version, Min: txn.Version, Max: txn.Version},
		{Name: feature.Name, Level: int16(b.cluster.Image().Level()), Min: int16(feature.Initial), Max: int16(b.cluster.MaxLevel())},
	}
	if b.cluster.Image().Level() >= feature.Queues {
		const withDeadLetters = 2
		features = append(features, wire.Feature{Name: "share.version", Level: withDeadLetters, Min: withDeadLetters, Max: withDeadLetters})
	}
	return features
}

// APIs lists what a broker serves, for reading: the rows' handlers cannot be used.
func APIs() []wire.API { return new(handlers).apis() }

// apis is the one table of what is served, in place of Kafka's KafkaApis. ApiVersions, routing,
// the limits on frames, authorization and docs/compatibility.md all follow from it.
//
// To add an API:
//
//  1. Write its handler, a func(*wire.Call, *kmsg.XRequest) that ends the call once, usually
//     with Reply. It runs on the loop and must not block. It belongs with the state that it
//     needs: in api/admin for the metadata, in a coordinator for groups or transactions, or in
//     a new package under api, which newHandlers in handlers.go then makes.
//  2. Say who may call it, with a rule in api/access. access.Cluster covers an API that needs
//     one operation on the cluster. Where clients log in, a row without a rule is open to nobody.
//  3. Add its row here: the lowest and highest version, the largest request, the handler and
//     the rule. The handler's request type gives the API key.
//  4. Add its ACLs to the table "needed" in fuzz/access_test.go, and run go test ./docs -update for
//     docs/compatibility.md. Tests fail until both agree with this table.
//
// Its calls go into the audit log as changes, unless audit.Covers knows better.
//
// admin.DescribeCluster is a short example. A row can also be Paced, if one call can be
// costly; Pipelined, if calls may overlap on a connection; or AnyNode, if clients send it
// to any node that they know. [wire.API] explains each.
func (h *handlers) apis() []wire.API {
	return []wire.API{
		// Connecting and logging in.
		wire.Serve(0, 5, smallRequest, wire.APIVersions).Needs(access.BeforeLogin),
		wire.Serve(0, 1, smallRequest, access.SASLHandshake).Needs(access.BeforeLogin),
		wire.Serve(0, 2, smallRequest, access.SASLAuthenticate).Needs(access.BeforeLogin),

		// Records and offsets. Versions 0 to 2 of Produce carry a record format that is long gone, and
		// are refused. But librdkafka silently turns compression off unless they are advertised.
		wire.Serve(3, 13, produce.MaxRequestBytes, h.produce.Produce).Needs(access.Produce).
			AdvertisedFrom(0).WithPrepare(produce.CheckElementCount, produce.Prepare).WithDecodedSize(produce.EstimateMemory).Pipelined().WithLookahead(h.produce.ValidateAhead),
		wire.Serve(0, 5, smallRequest, h.producerIDs.InitProducerID).AnyNode().Needs(access.InitProducerID).Paced(),
		wire.Serve(4, 18, largeRequest, h.fetch.Fetch).Needs(access.Fetch),
		wire.Serve(1, 11, largeRequest, h.listOffsets.ListOffsets).Needs(access.ListOffsets).Paced(),
		wire.Serve(2, 4, largeRequest, h.listOffsets.OffsetForLeaderEpoch).Needs(access.OffsetForLeaderEpoch).Paced(),
		wire.Serve(0, 2, largeRequest, h.listOffsets.DeleteRecords).Needs(access.DeleteRecords).Paced(),

		// Topics and settings.
		wire.Serve(0, 13, largeRequest, h.admin.Metadata).AnyNode().Needs(access.Metadata).Paced(),
		wire.Serve(0, 2, smallRequest, h.admin.DescribeCluster).Needs(access.DescribeCluster),
		wire.Serve(2, 7, largeRequest, h.admin.CreateTopics).Needs(access.CreateTopics).Paced(),
		wire.Serve(1, 6, largeRequest, h.admin.DeleteTopics).Needs(access.DeleteTopics).Paced(),
		wire.Serve(0, 3, largeRequest, h.admin.CreatePartitions).Needs(access.CreatePartitions).Paced(),
		wire.Serve(1, 4, largeRequest, h.admin.DescribeConfigs).Needs(access.DescribeConfigs).Paced(),
		wire.Serve(0, 2, largeRequest, h.admin.AlterConfigs).Needs(access.AlterConfigs).Paced(),
		wire.Serve(0, 1, largeRequest, h.admin.IncrementalAlterConfigs).Needs(access.IncrementalAlterConfigs).Paced(),
		wire.Serve(0, 1, smallRequest, h.admin.ListConfigResources).Needs(access.Cluster(auth.DescribeConfigs)).Paced(),

		// Replicas, leaders and nodes.
		wire.Serve(0, 0, largeRequest, h.admin.DescribeTopicPartitions).Needs(access.DescribeTopicPartitions).Paced(),
		wire.Serve(0, 1, largeRequest, h.admin.AlterPartitionReassignments).Needs(access.Cluster(auth.Alter)).Paced(),
		wire.Serve(0, 0, largeRequest, h.admin.ListPartitionReassignments).Needs(access.Cluster(auth.Describe)).Paced(),
		wire.Serve(0, 2, largeRequest, h.admin.ElectLeaders).Needs(access.ElectLeaders).Paced(),
		wire.Serve(1, 5, largeRequest, h.admin.DescribeLogDirs).Needs(access.Cluster(auth.Describe)).Paced(),
		wire.Serve(0, 2, smallRequest, h.admin.DescribeQuorum).Needs(access.Cluster(auth.Describe)),
		wire.Serve(0, 0, smallRequest, h.admin.UnregisterBroker).Needs(access.Cluster(auth.Alter)),
		wire.Serve(0, 1, smallRequest, h.admin.AddRaftVoter).Needs(access.Cluster(auth.Alter)),
		wire.Serve(0, 0, smallRequest, h.admin.RemoveRaftVoter).Needs(access.Cluster(auth.Alter)),

		// Consumer groups.
		wire.Serve(0, 6, largeRequest, h.admin.FindCoordinator).AnyNode().Needs(access.FindCoordinator),
		wire.Serve(2, 10, largeRequest, h.offsetCommit).Needs(access.OffsetCommit).Pipelined(),
		wire.Serve(1, 10, largeRequest, h.groups.OffsetFetch).Needs(access.OffsetFetch).Paced(),
		wire.Serve(0, 0, largeRequest, h.groups.OffsetDelete).Needs(access.OffsetDelete),
		wire.Serve(0, 9, largeRequest, h.groups.JoinGroup).Needs(access.JoinGroup),
		wire.Serve(0, 5, runtime.MaxAppendBytes, h.groups.SyncGroup).Needs(access.SyncGroup),
		wire.Serve(0, 4, smallRequest, h.groups.Heartbeat).Needs(access.Heartbeat),
		wire.Serve(0, 5, largeRequest, h.groups.LeaveGroup).Needs(access.LeaveGroup),
		wire.Serve(0, 1, largeRequest, h.groups.ConsumerGroupHeartbeat).Needs(access.ConsumerGroupHeartbeat),
		wire.Serve(0, 1, largeRequest, h.groups.ConsumerGroupDescribe).Needs(access.ConsumerGroupDescribe).Paced(),
		wire.Serve(0, 6, largeRequest, h.groups.DescribeGroups).Needs(access.DescribeGroups).Paced(),
		wire.Serve(0, 5, smallRequest, h.groups.ListGroups).Needs(access.ListGroups).Paced(),
		wire.Serve(0, 3, largeRequest, h.groups.DeleteGroups).Needs(access.DeleteGroups),

		// Share groups. Version 0 of the first four was for Kafka 4.0's early access, and Kafka has dropped it too.
		wire.Serve(1, 1, largeRequest, h.groups.ShareGroupHeartbeat).Needs(access.ShareGroupHeartbeat),
		wire.Serve(1, 1, largeRequest, h.groups.ShareGroupDescribe).Needs(access.ShareGroupDescribe).Paced(),
		wire.Serve(1, 2, largeRequest, h.shareFetch.ShareFetch).Needs(access.ShareFetch),
		wire.Serve(1, 2, largeRequest, h.shareFetch.ShareAcknowledge).Needs(access.ShareAcknowledge),
		wire.Serve(0, 1, largeRequest, h.groups.DescribeShareGroupOffsets).Needs(access.DescribeShareGroupOffsets).Paced(),
		wire.Serve(0, 0, largeRequest, h.alterShareGroupOffsets).Needs(access.AlterShareGroupOffsets).Paced(),
		wire.Serve(0, 0, largeRequest, h.groups.DeleteShareGroupOffsets).Needs(access.DeleteShareGroupOffsets).Paced(),

		// Transactions. Versions 4 and 5 of AddPartitionsToTxn are for Kafka's brokers. Ours use the peer port.
		wire.Serve(0, 3, largeRequest, h.transactions.AddPartitionsToTxn).Needs(access.AddPartitionsToTxn),
		wire.Serve(0, 4, smallRequest, h.transactions.AddOffsetsToTxn).Needs(access.AddOffsetsToTxn),
		wire.Serve(0, 6, largeRequest, h.groups.TxnOffsetCommit).Needs(access.TxnOffsetCommit),
		wire.Serve(0, 5, smallRequest, h.transactions.EndTxn).Needs(access.EndTxn),
		wire.Serve(0, 0, largeRequest, h.transactions.DescribeTransactions).Needs(access.DescribeTransactions).Paced(),
		wire.Serve(0, 2, largeRequest, h.transactions.ListTransactions).Needs(access.ListTransactions).Paced(),
		wire.Serve(0, 0, largeRequest, h.participant.DescribeProducers).Needs(access.DescribeProducers).Paced(),
		wire.Serve(1, 2, smallRequest, h.participant.WriteTxnMarkers).Needs(access.WriteTxnMarkers),

		// Users, ACLs and quotas.
		wire.Serve(0, 0, largeRequest, h.security.DescribeUserSCRAMCredentials).Needs(access.DescribeUserSCRAMCredentials).Paced(),
		wire.Serve(0, 0, largeRequest, h.security.AlterUserSCRAMCredentials).Needs(access.AlterUserSCRAMCredentials).Paced(),
		wire.Serve(1, 3, smallRequest, h.security.DescribeACLs).Needs(access.Cluster(auth.Describe)).Paced(),
		wire.Serve(1, 3, largeRequest, h.security.CreateACLs).Needs(access.CreateACLs).Paced(),
		wire.Serve(1, 3, largeRequest, h.security.DeleteACLs).Needs(access.DeleteACLs).Paced(),
		wire.Serve(0, 1, smallRequest, h.admin.DescribeClientQuotas).Needs(access.Cluster(auth.DescribeConfigs)).Paced(),
		wire.Serve(0, 1, largeRequest, h.admin.AlterClientQuotas).Needs(access.AlterClientQuotas).Paced(),
	}
}

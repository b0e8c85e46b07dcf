package errorcodes

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// This table comes from the handlers of responses in the Java client 4.4, librdkafka 2.16
// and franz-go 1.22. Before adding a code, read what all three do with it there.

type (
	codeList = []*kerr.Error
	versions = map[*kerr.Error]int16
)

var (
	noCoordinator    = codeList{kerr.CoordinatorLoadInProgress, kerr.CoordinatorNotAvailable, kerr.NotCoordinator}
	noLeader         = codeList{kerr.NotLeaderForPartition, kerr.UnknownTopicOrPartition}
	wrongLeaderEpoch = codeList{kerr.FencedLeaderEpoch, kerr.UnknownLeaderEpoch}
	noShareSession   = codeList{kerr.ShareSessionNotFound, kerr.InvalidShareSessionEpoch, kerr.ShareSessionLimitReached}
	outOfGroup       = codeList{kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.RebalanceInProgress}

	groupDenied       = codeList{kerr.InvalidGroupID, kerr.GroupAuthorizationFailed}
	transactionDenied = codeList{kerr.InvalidRequest, kerr.TransactionalIDAuthorizationFailed}
	transactionLost   = codeList{kerr.ProducerFenced, kerr.InvalidProducerEpoch, kerr.InvalidProducerIDMapping, kerr.InvalidTxnState}
	commitRejected    = codeList{kerr.TopicAuthorizationFailed, kerr.OffsetMetadataTooLarge, kerr.InvalidCommitOffsetSize, kerr.PolicyViolation, kerr.FencedInstanceID, kerr.GroupIDNotFound}
	// changeFailed is what any change of the cluster's metadata can end in.
	changeFailed = codeList{kerr.InvalidRequest, kerr.RequestTimedOut, kerr.PolicyViolation, kerr.ThrottlingQuotaExceeded, kerr.UnsupportedVersion}
	badPlacement = codeList{kerr.InvalidPartitions, kerr.InvalidReplicationFactor, kerr.InvalidReplicaAssignment}
)

func plus(shared codeList, more ...*kerr.Error) codeList { return slices.Concat(shared, more) }

var configChange = codes{reported: plus(changeFailed, kerr.InvalidConfig, kerr.UnknownTopicOrPartition, kerr.InvalidTopicException,
	kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed)}

var shareOffsetsChange = codes{handled: noCoordinator, reported: plus(groupDenied, kerr.TopicAuthorizationFailed, kerr.GroupIDNotFound, kerr.NonEmptyGroup,
	kerr.UnknownTopicOrPartition, kerr.InvalidRequest, kerr.PolicyViolation, kerr.UnsupportedVersion)}

var expectedCodes = map[kmsg.Key]codes{
	kmsg.ApiVersions:      {handled: codeList{kerr.UnsupportedVersion, kerr.RebootstrapRequired}, reported: codeList{kerr.InvalidRequest}, since: versions{kerr.RebootstrapRequired: 5}},
	kmsg.SASLHandshake:    {reported: codeList{kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState}},
	kmsg.SASLAuthenticate: {reported: codeList{kerr.SaslAuthenticationFailed, kerr.IllegalSaslState}},

	// To librdkafka a coordinator's codes and FENCED_LEADER_EPOCH are permanent here.
	kmsg.Produce: {
		handled: plus(noLeader, kerr.UnknownTopicID, kerr.KafkaStorageError, kerr.NotEnoughReplicas, kerr.NotEnoughReplicasAfterAppend, kerr.RequestTimedOut,
			kerr.ConcurrentTransactions, kerr.OutOfOrderSequenceNumber, kerr.UnknownProducerID),
		reported: codeList{
			kerr.MessageTooLarge, kerr.CorruptMessage, kerr.InvalidRecord, kerr.InvalidTimestamp, kerr.InvalidRequiredAcks, kerr.InvalidTopicException, kerr.UnsupportedCompressionType,
			kerr.TopicAuthorizationFailed, kerr.TransactionalIDAuthorizationFailed, kerr.InvalidProducerEpoch, kerr.InvalidProducerIDMapping, kerr.InvalidTxnState, kerr.TransactionAbortable,
			kerr.PolicyViolation, kerr.FencedStateEpoch, // from a topic that is being imported, and to an importer alone
		},
		since: versions{kerr.KafkaStorageError: 4, kerr.TransactionAbortable: 11, kerr.ConcurrentTransactions: 12, kerr.UnknownTopicID: 13},
	},
	// Java's poll() throws on any other code, LEADER_NOT_AVAILABLE and REQUEST_TIMED_OUT among them.
	kmsg.Fetch: {
		handled: plus(slices.Concat(noLeader, wrongLeaderEpoch), kerr.UnknownTopicID, kerr.KafkaStorageError, kerr.OffsetOutOfRange,
			kerr.FetchSessionIDNotFound, kerr.InvalidFetchSessionEpoch, kerr.FetchSessionTopicIDError),
		reported: codeList{kerr.TopicAuthorizationFailed, kerr.ClusterAuthorizationFailed},
		since:    versions{kerr.KafkaStorageError: 6, kerr.FencedLeaderEpoch: 9, kerr.UnknownLeaderEpoch: 9, kerr.UnknownTopicID: 13},
	},
	kmsg.ListOffsets: {
		handled:  plus(slices.Concat(noLeader, wrongLeaderEpoch), kerr.LeaderNotAvailable, kerr.OffsetNotAvailable, kerr.KafkaStorageError),
		reported: codeList{kerr.TopicAuthorizationFailed, kerr.InvalidRequest, kerr.UnsupportedVersion},
		since:    versions{kerr.FencedLeaderEpoch: 4, kerr.UnknownLeaderEpoch: 4, kerr.OffsetNotAvailable: 5},
	},
	kmsg.OffsetForLeaderEpoch: {handled: slices.Concat(noLeader, wrongLeaderEpoch), reported: codeList{kerr.TopicAuthorizationFailed}},
	kmsg.DeleteRecords: {
		handled:  plus(noLeader, kerr.LeaderNotAvailable, kerr.KafkaStorageError, kerr.RequestTimedOut),
		reported: codeList{kerr.OffsetOutOfRange, kerr.PolicyViolation, kerr.InvalidTopicException, kerr.TopicAuthorizationFailed},
	},
	kmsg.Metadata: {
		handled:  codeList{kerr.UnknownTopicOrPartition, kerr.UnknownTopicID, kerr.LeaderNotAvailable, kerr.ReplicaNotAvailable, kerr.ListenerNotFound},
		reported: codeList{kerr.InvalidTopicException, kerr.InvalidRequest, kerr.TopicAuthorizationFailed},
		since:    versions{kerr.ListenerNotFound: 6},
	},

	// Java's admin client gives up on NOT_COORDINATOR and REQUEST_TIMED_OUT.
	kmsg.FindCoordinator: {handled: codeList{kerr.CoordinatorNotAvailable}, reported: plus(transactionDenied, kerr.GroupAuthorizationFailed)},
	kmsg.JoinGroup: {
		// librdkafka shows REBALANCE_IN_PROGRESS to the application, so that is only for a request which a later one has replaced.
		handled: plus(noCoordinator, kerr.UnknownMemberID, kerr.MemberIDRequired, kerr.RebalanceInProgress),
		reported: plus(groupDenied, kerr.InconsistentGroupProtocol, kerr.InvalidSessionTimeout, kerr.FencedInstanceID, kerr.GroupMaxSizeReached,
			kerr.InvalidRequest, kerr.MessageTooLarge, kerr.PolicyViolation),
		since: versions{kerr.MemberIDRequired: 4, kerr.FencedInstanceID: 5},
	},
	// COORDINATOR_LOAD_IN_PROGRESS is fatal to Java in SyncGroup, and counts as a missed Heartbeat.
	kmsg.SyncGroup: {
		handled:  plus(outOfGroup, kerr.CoordinatorNotAvailable, kerr.NotCoordinator),
		reported: plus(groupDenied, kerr.InconsistentGroupProtocol, kerr.FencedInstanceID, kerr.MessageTooLarge),
	},
	kmsg.Heartbeat:  {handled: plus(outOfGroup, kerr.CoordinatorNotAvailable, kerr.NotCoordinator), reported: plus(groupDenied, kerr.FencedInstanceID)},
	kmsg.LeaveGroup: {handled: noCoordinator, reported: plus(groupDenied, kerr.UnknownMemberID, kerr.FencedInstanceID)},
	// Java's member dies of any code that it does not name, retriable or not.
	kmsg.ConsumerGroupHeartbeat: {
		handled: plus(noCoordinator, kerr.UnknownMemberID, kerr.FencedMemberEpoch),
		reported: plus(groupDenied, kerr.TopicAuthorizationFailed, kerr.InvalidRequest, kerr.InvalidRegularExpression, kerr.UnsupportedAssignor,
			kerr.GroupIDNotFound, kerr.GroupMaxSizeReached, kerr.PolicyViolation, kerr.UnreleasedInstanceID, kerr.FencedInstanceID),
	},
	kmsg.OffsetCommit: {
		handled:  plus(slices.Concat(noCoordinator, outOfGroup), kerr.UnknownTopicOrPartition, kerr.UnknownTopicID, kerr.StaleMemberEpoch),
		reported: plus(slices.Concat(groupDenied, commitRejected), kerr.UnsupportedVersion, kerr.FencedStateEpoch), // the last to an importer alone
		since:    versions{kerr.GroupIDNotFound: 9, kerr.StaleMemberEpoch: 9, kerr.UnknownTopicID: 10},
	},
	// Older Java consumers fail on COORDINATOR_NOT_AVAILABLE, and the classic one on UNKNOWN_TOPIC_OR_PARTITION.
	kmsg.OffsetFetch: {
		handled:  codeList{kerr.CoordinatorLoadInProgress, kerr.NotCoordinator, kerr.UnstableOffsetCommit, kerr.UnknownTopicID, kerr.UnknownMemberID, kerr.StaleMemberEpoch},
		reported: plus(groupDenied, kerr.TopicAuthorizationFailed),
		since:    versions{kerr.UnstableOffsetCommit: 7, kerr.UnknownMemberID: 9, kerr.StaleMemberEpoch: 9, kerr.UnknownTopicID: 10},
	},
	kmsg.OffsetDelete: {
		handled:  noCoordinator,
		reported: plus(groupDenied, kerr.GroupIDNotFound, kerr.NonEmptyGroup, kerr.GroupSubscribedToTopic, kerr.UnknownTopicOrPartition, kerr.TopicAuthorizationFailed),
	},
	kmsg.DescribeGroups:        {handled: noCoordinator, reported: plus(groupDenied, kerr.GroupIDNotFound), since: versions{kerr.GroupIDNotFound: 6}},
	kmsg.ConsumerGroupDescribe: {handled: plus(noCoordinator, kerr.GroupIDNotFound), reported: plus(groupDenied, kerr.TopicAuthorizationFailed)},
	kmsg.DeleteGroups:          {handled: noCoordinator, reported: plus(groupDenied, kerr.GroupIDNotFound, kerr.NonEmptyGroup)},
	kmsg.ShareGroupHeartbeat: {
		handled:  plus(noCoordinator, kerr.UnknownMemberID, kerr.FencedMemberEpoch),
		reported: plus(groupDenied, kerr.TopicAuthorizationFailed, kerr.InvalidRequest, kerr.GroupIDNotFound, kerr.GroupMaxSizeReached, kerr.PolicyViolation, kerr.UnsupportedVersion),
	},
	kmsg.ShareGroupDescribe: {handled: plus(noCoordinator, kerr.GroupIDNotFound), reported: plus(groupDenied, kerr.TopicAuthorizationFailed)},
	// Java's poll() throws on any other code for a partition.
	kmsg.ShareFetch: {
		handled:  plus(slices.Concat(noLeader, noShareSession), kerr.UnknownTopicID, kerr.KafkaStorageError),
		reported: codeList{kerr.GroupAuthorizationFailed, kerr.TopicAuthorizationFailed, kerr.InvalidRequest},
	},
	kmsg.ShareAcknowledge: {
		handled:  plus(slices.Concat(noLeader, noShareSession), kerr.UnknownTopicID, kerr.RequestTimedOut),
		reported: codeList{kerr.GroupAuthorizationFailed, kerr.TopicAuthorizationFailed, kerr.InvalidRequest, kerr.InvalidRecordState},
	},
	kmsg.DescribeShareGroupOffsets: {handled: noCoordinator, reported: plus(groupDenied, kerr.TopicAuthorizationFailed)},
	kmsg.AlterShareGroupOffsets:    shareOffsetsChange,
	kmsg.DeleteShareGroupOffsets:   shareOffsetsChange,
	// These two go to every node, so there is no other coordinator to look for.
	kmsg.ListGroups:       {handled: codeList{kerr.CoordinatorLoadInProgress, kerr.CoordinatorNotAvailable}},
	kmsg.ListTransactions: {handled: codeList{kerr.CoordinatorLoadInProgress, kerr.CoordinatorNotAvailable}, reported: codeList{kerr.InvalidRegularExpression}},

	// In these four librdkafka aborts on a partition's codes, such as NOT_ENOUGH_REPLICAS.
	kmsg.InitProducerID: {
		handled:  plus(noCoordinator, kerr.ConcurrentTransactions),
		reported: plus(transactionDenied, kerr.ClusterAuthorizationFailed, kerr.InvalidTransactionTimeout, kerr.PolicyViolation, kerr.ProducerFenced, kerr.InvalidProducerEpoch),
		since:    versions{kerr.ProducerFenced: 4},
	},
	kmsg.AddPartitionsToTxn: {
		handled:  plus(noCoordinator, kerr.ConcurrentTransactions, kerr.UnknownTopicOrPartition, kerr.OperationNotAttempted),
		reported: plus(slices.Concat(transactionDenied, transactionLost), kerr.TopicAuthorizationFailed),
		since:    versions{kerr.ProducerFenced: 2},
	},
	kmsg.AddOffsetsToTxn: {
		handled:  plus(noCoordinator, kerr.ConcurrentTransactions),
		reported: plus(slices.Concat(transactionDenied, transactionLost), kerr.GroupAuthorizationFailed),
		since:    versions{kerr.ProducerFenced: 2},
	},
	kmsg.EndTxn: {
		handled:  plus(noCoordinator, kerr.ConcurrentTransactions),
		reported: slices.Concat(transactionDenied, transactionLost),
		since:    versions{kerr.ProducerFenced: 2},
	},
	// REBALANCE_IN_PROGRESS is fatal to Java, and librdkafka does not know PRODUCER_FENCED here.
	kmsg.TxnOffsetCommit: {
		handled: plus(noCoordinator, kerr.ConcurrentTransactions, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID),
		reported: plus(slices.Concat(groupDenied, commitRejected), kerr.TransactionalIDAuthorizationFailed, kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.StaleMemberEpoch,
			kerr.InvalidProducerEpoch, kerr.InvalidProducerIDMapping, kerr.InvalidTxnState, kerr.TransactionAbortable),
		since: versions{kerr.TransactionAbortable: 4, kerr.GroupIDNotFound: 6, kerr.StaleMemberEpoch: 6, kerr.UnknownTopicID: 6},
	},
	kmsg.DescribeTransactions: {handled: noCoordinator, reported: plus(transactionDenied, kerr.TransactionalIDNotFound)},
	kmsg.DescribeProducers:    {handled: noLeader, reported: codeList{kerr.InvalidTopicException, kerr.TopicAuthorizationFailed}},
	kmsg.WriteTxnMarkers: {handled: noLeader, reported: codeList{
		kerr.ClusterAuthorizationFailed, kerr.InvalidTopicException, kerr.InvalidProducerEpoch, kerr.TransactionCoordinatorFenced,
		kerr.NotEnoughReplicas, kerr.NotEnoughReplicasAfterAppend, kerr.KafkaStorageError, kerr.RequestTimedOut,
	}},

	// Any node takes a change, so none says NOT_CONTROLLER.
	kmsg.CreateTopics: {reported: plus(slices.Concat(changeFailed, badPlacement), kerr.TopicAlreadyExists, kerr.InvalidTopicException, kerr.InvalidConfig,
		kerr.UnknownTopicOrPartition, kerr.TopicAuthorizationFailed, kerr.ClusterAuthorizationFailed)},
	kmsg.DeleteTopics: {
		reported: plus(changeFailed, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID, kerr.TopicDeletionDisabled, kerr.TopicAuthorizationFailed),
		since:    versions{kerr.TopicDeletionDisabled: 3, kerr.UnknownTopicID: 6},
	},
	kmsg.CreatePartitions:        {reported: plus(slices.Concat(changeFailed, badPlacement), kerr.UnknownTopicOrPartition, kerr.TopicAuthorizationFailed)},
	kmsg.AlterConfigs:            configChange,
	kmsg.IncrementalAlterConfigs: configChange,
	kmsg.DescribeConfigs: {reported: codeList{
		kerr.InvalidRequest, kerr.UnknownTopicOrPartition, kerr.InvalidTopicException, kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed,
	}},
	kmsg.ListConfigResources:        {reported: codeList{kerr.UnsupportedVersion, kerr.ClusterAuthorizationFailed}},
	kmsg.DescribeCluster:            {reported: codeList{kerr.MismatchedEndpointType, kerr.UnsupportedEndpointType}},
	kmsg.DescribeTopicPartitions:    {reported: codeList{kerr.InvalidRequest, kerr.UnknownTopicOrPartition, kerr.InvalidTopicException, kerr.TopicAuthorizationFailed}},
	kmsg.AlterPartitionAssignments:  {reported: plus(slices.Concat(changeFailed, badPlacement), kerr.UnknownTopicOrPartition, kerr.NoReassignmentInProgress, kerr.ClusterAuthorizationFailed)},
	kmsg.ListPartitionReassignments: {reported: codeList{kerr.RequestTimedOut, kerr.ClusterAuthorizationFailed}},
	kmsg.ElectLeaders: {reported: plus(changeFailed, kerr.UnknownTopicOrPartition, kerr.ElectionNotNeeded, kerr.PreferredLeaderNotAvailable,
		kerr.EligibleLeadersNotAvailable, kerr.ClusterAuthorizationFailed)},
	kmsg.DescribeLogDirs:  {reported: codeList{kerr.ClusterAuthorizationFailed}},
	kmsg.DescribeQuorum:   {reported: codeList{kerr.RequestTimedOut, kerr.UnknownTopicOrPartition, kerr.ClusterAuthorizationFailed}},
	kmsg.UnregisterBroker: {reported: plus(changeFailed, kerr.BrokerIDNotRegistered, kerr.BrokerNotAvailable, kerr.ClusterAuthorizationFailed)},
	kmsg.AddRaftVoter:     {reported: plus(changeFailed, kerr.DuplicateVoter, kerr.InconsistentClusterID, kerr.ClusterAuthorizationFailed)},
	kmsg.RemoveRaftVoter:  {reported: plus(changeFailed, kerr.VoterNotFound, kerr.InconsistentClusterID, kerr.ClusterAuthorizationFailed)},

	kmsg.DescribeUserSCRAMCredentials: {reported: codeList{kerr.ResourceNotFound, kerr.DuplicateResource, kerr.ClusterAuthorizationFailed}},
	kmsg.AlterUserSCRAMCredentials: {reported: plus(changeFailed, kerr.ResourceNotFound, kerr.DuplicateResource, kerr.UnsupportedSaslMechanism,
		kerr.UnacceptableCredential, kerr.ClusterAuthorizationFailed)},
	kmsg.DescribeACLs:         {reported: codeList{kerr.InvalidRequest, kerr.SecurityDisabled, kerr.ClusterAuthorizationFailed}},
	kmsg.CreateACLs:           {reported: plus(changeFailed, kerr.SecurityDisabled, kerr.ClusterAuthorizationFailed)},
	kmsg.DeleteACLs:           {reported: plus(changeFailed, kerr.SecurityDisabled, kerr.ClusterAuthorizationFailed)},
	kmsg.DescribeClientQuotas: {reported: codeList{kerr.InvalidRequest, kerr.UnsupportedVersion, kerr.ClusterAuthorizationFailed}},
	kmsg.AlterClientQuotas:    {reported: plus(changeFailed, kerr.ClusterAuthorizationFailed)},
}

package conformance

import "github.com/twmb/franz-go/pkg/kmsg"

// served has the oldest and the newest version of each API, as docs/compatibility.md promises them.
var served = map[kmsg.Key][2]int16{
	kmsg.ApiVersions: {0, 5}, kmsg.SASLHandshake: {0, 1}, kmsg.SASLAuthenticate: {0, 2},
	kmsg.Produce: {3, 13}, kmsg.Fetch: {4, 18}, kmsg.ListOffsets: {1, 11}, kmsg.OffsetForLeaderEpoch: {2, 4}, kmsg.DeleteRecords: {0, 2},
	kmsg.Metadata: {0, 13}, kmsg.DescribeCluster: {0, 2}, kmsg.CreateTopics: {2, 7}, kmsg.DeleteTopics: {1, 6}, kmsg.CreatePartitions: {0, 3},
	kmsg.DescribeConfigs: {1, 4}, kmsg.AlterConfigs: {0, 2}, kmsg.IncrementalAlterConfigs: {0, 1}, kmsg.ListConfigResources: {0, 1},
	kmsg.DescribeTopicPartitions: {0, 0}, kmsg.AlterPartitionAssignments: {0, 1}, kmsg.ListPartitionReassignments: {0, 0},
	kmsg.ElectLeaders: {0, 2}, kmsg.DescribeLogDirs: {1, 5}, kmsg.DescribeQuorum: {0, 2}, kmsg.UnregisterBroker: {0, 0},
	kmsg.AddRaftVoter: {0, 1}, kmsg.RemoveRaftVoter: {0, 0},
	kmsg.FindCoordinator: {0, 6}, kmsg.OffsetCommit: {2, 10}, kmsg.OffsetFetch: {1, 10}, kmsg.OffsetDelete: {0, 0},
	kmsg.JoinGroup: {0, 9}, kmsg.SyncGroup: {0, 5}, kmsg.Heartbeat: {0, 4}, kmsg.LeaveGroup: {0, 5},
	kmsg.ConsumerGroupHeartbeat: {0, 1}, kmsg.ConsumerGroupDescribe: {0, 1}, kmsg.DescribeGroups: {0, 6}, kmsg.ListGroups: {0, 5}, kmsg.DeleteGroups: {0, 3},
	kmsg.ShareGroupHeartbeat: {1, 1}, kmsg.ShareGroupDescribe: {1, 1}, kmsg.ShareFetch: {1, 2}, kmsg.ShareAcknowledge: {1, 2},
	kmsg.DescribeShareGroupOffsets: {0, 1}, kmsg.AlterShareGroupOffsets: {0, 0}, kmsg.DeleteShareGroupOffsets: {0, 0},
	kmsg.InitProducerID: {0, 5}, kmsg.AddPartitionsToTxn: {0, 3}, kmsg.AddOffsetsToTxn: {0, 4}, kmsg.TxnOffsetCommit: {0, 6}, kmsg.EndTxn: {0, 5},
	kmsg.DescribeTransactions: {0, 0}, kmsg.ListTransactions: {0, 2}, kmsg.DescribeProducers: {0, 0}, kmsg.WriteTxnMarkers: {1, 2},
	kmsg.DescribeUserSCRAMCredentials: {0, 0}, kmsg.AlterUserSCRAMCredentials: {0, 0},
	kmsg.DescribeACLs: {1, 3}, kmsg.CreateACLs: {1, 3}, kmsg.DeleteACLs: {1, 3}, kmsg.DescribeClientQuotas: {0, 1}, kmsg.AlterClientQuotas: {0, 1},
}

// version draws one of an API's versions.
func (t *tester) version(api kmsg.Key) int16 { return t.versionFrom(api, 0) }

// versionFrom draws one of an API's versions, from the oldest that has what a request needs.
func (t *tester) versionFrom(api kmsg.Key, oldest int16) int16 {
	return int16(t.between(int64(max(oldest, served[api][0])), int64(served[api][1])))
}

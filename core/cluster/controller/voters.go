package controller

import (
	"cmp"

	"quipu/core/cluster/image"
)

// followVoters runs on each tick of a cluster whose voters have ever changed. It gives the internal topics the
// replicas that they would be made with now, and closes a change of the voters once Raft has made it.
// In that order, whoever sees the change complete also sees the reassignments that follow from it.
func (c *Controller) followVoters() {
	if c.voterRetryTicks--; c.voterRetryTicks > 0 {
		return
	}
	for _, internal := range []struct {
		topic  string
		factor int
	}{
		{image.OffsetsTopic, c.settings.OffsetsTopicReplicationFactor},
		{image.TransactionsTopic, c.settings.TransactionTopicReplicationFactor},
		{image.ReplaysTopic, c.settings.DefaultReplicationFactor},
	} {
		topic := c.image.Topic(internal.topic)
		if topic == nil {
			continue
		}
		record := &image.AddReplicas{Topic: topic.ID, ReplicationFactor: min(cmp.Or(internal.factor, c.image.DefaultReplicationFactor()), len(c.image.Voters))}
		if record.HasEffect(c.image) {
			c.env.Log.Info("adding replicas to an internal topic", "topic", topic.Name, "replication_factor", record.ReplicationFactor)
			c.voterRetryTicks = proposalRetryTicks
			c.propose(image.Record{AddReplicas: record})
		}
	}
	if change := c.image.VoterChange; change != nil && c.quorum.HasSettledOn(change.Node) {
		c.voterRetryTicks = proposalRetryTicks
		c.propose(image.Record{CompleteVoterChange: &image.CompleteVoterChange{VotersEpoch: c.image.VotersEpoch}})
	}
}

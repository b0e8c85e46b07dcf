package group

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/feature"
	"quipu/core/base/guard"
	"quipu/core/coordinator/group/budget"
	"quipu/core/coordinator/group/classic"
	"quipu/core/coordinator/group/consumer"
	"quipu/core/coordinator/group/grouprecord"
	"quipu/core/coordinator/group/membership"
)

var (
	markUpgraded   = guard.NewMark("group: a classic group with members became a consumer group")
	markDowngraded = guard.NewMark("group: a consumer group with members became a classic group")
)

// bytesPerName converts a classic group's bytes to the number of topic names that an upgrade reads,
// for the throttle.
const bytesPerName = 16

// migrationPolicy says how groups with members may change protocol now. They may not while the
// cluster has a node of the first release, which would load a consumer group's classic members as
// ordinary ones.
func (c *Coordinator) migrationPolicy() membership.MigrationPolicy {
	policy := c.settings.GroupMigrationPolicy
	if c.image().Level() < feature.Durability {
		return membership.MigrationPolicy{Reason: "not every node of the cluster has been upgraded"}
	}
	return membership.MigrationPolicy{
		Upgrade:        policy == "bidirectional" || policy == "upgrade",
		Downgrade:      policy == "bidirectional" || policy == "downgrade",
		ClassicMayJoin: policy != "disabled",
		Reason:         "group.consumer.migration.policy is " + policy,
	}
}

// upgradeToConsumer converts a classic group that has members to a consumer group, for the member
// that joins with req.
func (s *Shard) upgradeToConsumer(old *classic.Group, client membership.Client, req *kmsg.ConsumerGroupHeartbeatRequest) error {
	if allowed := s.host.MigrationPolicy(); !allowed.Upgrade {
		return consumer.UpgradeError(allowed.Reason)
	}
	if !s.host.Throttle.Allow(min(old.Bytes(), grouprecord.MaxWriteBytes) / bytesPerName) {
		return budget.ErrBusy
	}
	g, err := consumer.Upgrade(s.host, old, client, req)
	if err != nil {
		return err
	}
	s.host.Guard.Cover(markUpgraded)
	s.host.Env.Log.Info("group changes to the consumer protocol", "group", req.Group)
	s.replaceGroup(req.Group, g)
	old.CloseAfterUpgrade()
	return nil
}

// maybeDowngradeToClassic converts a consumer group to a classic one if all its members are
// classic. If the policy or its size forbids that, they stay members of a consumer group.
func (s *Shard) maybeDowngradeToClassic(id string) {
	old, ok := s.groups[id].(*consumer.Group)
	if !ok || !old.OnlyClassic() || !s.host.MigrationPolicy().Downgrade {
		return
	}
	if g := classic.Downgrade(s.host, id, old.Metadata().Epoch, old.MigratingMembers()); g != nil {
		s.host.Guard.Cover(markDowngraded)
		s.host.Env.Log.Info("group changes to the classic protocol", "group", id)
		s.replaceGroup(id, g)
		old.Close()
	}
}

package group

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/feature"
	"quipu/core/group/budget"
	"quipu/core/group/classic"
	"quipu/core/group/consumer"
	"quipu/core/group/ledger"
	"quipu/core/group/membership"
	"quipu/core/guard"
)

var (
	markUpgraded   = guard.NewMark("group: a classic group with members became a consumer group")
	markDowngraded = guard.NewMark("group: a consumer group with members became a classic group")
)

// bytesPerName turns the size of a classic group into the work of reading its topics.
const bytesPerName = 16

// migration says what groups with members may do now. A node of the first release
// would take the classic members in a consumer group's records for ordinary ones.
func (c *Coordinator) migration() membership.Migration {
	policy := c.settings.GroupMigrationPolicy
	if c.image().Level() < feature.Durability {
		return membership.Migration{Obstacle: "not every node of the cluster has been upgraded"}
	}
	return membership.Migration{
		Upgrade:        policy == "bidirectional" || policy == "upgrade",
		Downgrade:      policy == "bidirectional" || policy == "downgrade",
		ClassicMayJoin: policy != "disabled",
		Obstacle:       "group.consumer.migration.policy is " + policy,
	}
}

// upgrade turns a classic group that has members into a consumer group, for a member that joins with req.
func (s *Shard) upgrade(old *classic.Group, client membership.Client, req *kmsg.ConsumerGroupHeartbeatRequest) error {
	if allowed := s.host.Migration(); !allowed.Upgrade {
		return consumer.NotUpgraded(allowed.Obstacle)
	}
	if !s.host.Pace.Take(min(old.Bytes(), ledger.MaxWriteBytes) / bytesPerName) {
		return budget.ErrBusy
	}
	g, err := consumer.Upgrade(s.host, old, client, req)
	if err != nil {
		return err
	}
	s.host.Guard.Reach(markUpgraded)
	s.host.Env.Log.Info("group changes to the consumer protocol", "group", req.Group)
	s.groups[req.Group] = g
	old.HandOver()
	return nil
}

// downgrade turns a consumer group into a classic one if all its members are
// classic. Where that is not possible, they go on as members of a consumer group.
func (s *Shard) downgrade(id string) {
	old, ok := s.groups[id].(*consumer.Group)
	if !ok || !old.OnlyClassic() || !s.host.Migration().Downgrade {
		return
	}
	if g := classic.Downgrade(s.host, id, old.Header().Epoch, old.Migrants()); g != nil {
		s.host.Guard.Reach(markDowngraded)
		s.host.Env.Log.Info("group changes to the classic protocol", "group", id)
		s.groups[id] = g
		old.Close()
	}
}

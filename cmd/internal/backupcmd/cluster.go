package backupcmd

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/cmd/internal/accounts"
	"quipu/cmd/internal/backup"
	"quipu/cmd/internal/client"
	"quipu/cmd/internal/transfer"
)

// restoreCluster adds the cluster's settings, the quotas and the users. What the target has of its own stays.
func (r *restorer) restoreCluster(ctx context.Context, m *backup.Manifest, restored []transfer.Topic) error {
	if err := r.restoreSettings(ctx, m.Settings, restored); err != nil {
		return err
	}
	// Each user and each quota is a change of the metadata, so many need more than one timeout.
	const atOnce = 2000
	var created int
	var kept, toCreate []string
	for users := range slices.Chunk(m.Users, atOnce) {
		err := r.WithinTimeout(ctx, func(ctx context.Context) error {
			outcome, err := accounts.WriteUsers(ctx, r.target.Client, users, nil)
			created, kept, toCreate = created+len(outcome.Written), append(kept, outcome.Kept...), append(toCreate, outcome.ToCreate...)
			return err
		})
		if err != nil {
			return err
		}
	}
	if created > 0 {
		r.cmd.PrintErrln("Restored", client.Count(created, "user"))
	}
	if len(kept) > 0 {
		r.cmd.PrintErrln("These users were there already, and keep their passwords:", client.Safe(some(kept)))
	}
	if len(toCreate) > 0 {
		warn(r.cmd, "the backup has no credentials for these users, so make them with `quipu user create`: "+some(toCreate))
	}
	for quotas := range slices.Chunk(m.Quotas, atOnce) {
		err := r.WithinTimeout(ctx, func(ctx context.Context) error {
			leftOut, err := accounts.WriteQuotas(ctx, r.target.Client, quotas, false)
			r.leftOut(leftOut...)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// restoreSettings leaves alone a cluster that has topics of its own: a default such as log.retention.ms would delete their records.
func (r *restorer) restoreSettings(ctx context.Context, saved map[string]string, restored []transfer.Topic) error {
	if len(saved) == 0 {
		return nil
	}
	others, err := r.target.Copies(ctx, nil)
	if err != nil {
		return err
	}
	for _, topic := range restored {
		delete(others, topic.Name)
	}
	maps.DeleteFunc(others, func(name string, _ *transfer.Copy) bool { return strings.HasPrefix(name, "__") })
	return r.WithinTimeout(ctx, func(ctx context.Context) error {
		own, err := clusterSettings(ctx, r.target.Client)
		for _, name := range slices.Sorted(maps.Keys(saved)) {
			setting := fmt.Sprintf("the cluster's setting %s=%s", name, saved[name])
			switch have, set := own[name]; {
			case err != nil, set && have == saved[name]:
			case set:
				r.leftOut(setting + ": the target has " + have)
			case len(others) > 0:
				r.leftOut(setting + ": it would also hold for the target's other topics")
			default:
				if err = r.setForCluster(ctx, name, saved[name]); err != nil && !kerr.IsRetriable(err) {
					r.leftOut(fmt.Sprintf("%s: %v", setting, err))
					err = nil
				}
			}
		}
		return err
	})
}

func (r *restorer) setForCluster(ctx context.Context, name, value string) error {
	return client.Retry(ctx, func() error {
		answers, err := kadm.NewClient(r.target.Client).AlterBrokerConfigs(ctx, []kadm.AlterConfig{{Op: kadm.SetConfig, Name: name, Value: &value}})
		for _, answer := range answers {
			err = cmp.Or(err, client.APIError(answer.Err, answer.ErrMessage))
		}
		return client.RetriableIfUnanswered(err)
	})
}

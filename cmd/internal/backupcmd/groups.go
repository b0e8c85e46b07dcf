package backupcmd

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"

	"quipu/cmd/internal/backup"
	"quipu/cmd/internal/client"
	"quipu/cmd/internal/transfer"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
)

// groupsOf gives the groups' offsets in the topics, each from the backup that its records come from, and those groups' settings.
func (r *restorer) groupsOf(topics []chosen) ([]transfer.Group, map[string]map[string]string) {
	groups, groupSettings := map[string]transfer.Group{}, map[string]map[string]string{}
	for _, m := range backupsOf(topics) {
		names := map[string]string{}
		for _, t := range takenFrom(topics, m) {
			names[t.Name] = r.name(t)
		}
		for _, saved := range m.Groups {
			group := transfer.Group{Name: saved.Name, Share: saved.Share, Offsets: groups[saved.Name].Offsets}
			for _, o := range saved.Offsets {
				if name := names[o.Topic]; name != "" && !r.skipOffsets {
					group.Offsets = append(group.Offsets, transfer.Offset{Partition: transfer.Partition{Topic: name, Index: o.Partition}, Offset: o.Offset, Metadata: o.Metadata})
					groups[saved.Name], groupSettings[saved.Name] = group, saved.Settings
				}
			}
		}
	}
	return slices.Collect(maps.Values(groups)), groupSettings
}

// checkGroupsAreIdle refuses while a group that is to get offsets has members. They would start on the topic as soon as
// it is there, from wherever auto.offset.reset says. Under another name they do not know it, and need not be stopped.
func (r *restorer) checkGroupsAreIdle(ctx context.Context, topics []chosen) error {
	groups, _ := r.groupsOf(topics)
	if len(groups) == 0 || r.as != "" {
		return nil
	}
	var listed kadm.ListedGroups
	err := r.WithinTimeout(ctx, func(ctx context.Context) error {
		return client.Retry(ctx, func() (err error) {
			listed, err = kadm.NewClient(r.target.Client).ListGroups(ctx)
			return client.RetriableIfUnanswered(err)
		})
	})
	if err != nil {
		return fmt.Errorf("listing the groups: %w", err)
	}
	var active []string
	for _, group := range groups {
		if state := listed[group.Name].State; state != "" && state != "Empty" && state != "Dead" {
			active = append(active, group.Name)
		}
	}
	if len(active) > 0 {
		return fmt.Errorf("a group cannot get its offsets back while it has members: stop those of %s, or give --skip-offsets", some(active))
	}
	return nil
}

// restoreGroups commits the offsets, cut to the ends. Settings go only to groups that have none of their own in the target.
func (r *restorer) restoreGroups(ctx context.Context, topics []chosen, cluster *backup.Manifest, ends map[transfer.Partition]ids.Offset) error {
	groups, groupSettings := r.groupsOf(topics)
	uncommitted, err := r.target.CommitOffsets(ctx, groups, ends, settings.Importing)
	if err != nil {
		return err
	}
	var failed []string
	for _, u := range uncommitted {
		if u.Ahead || r.as != "" {
			r.leftOut(u.String())
		} else {
			failed = append(failed, u.String())
		}
	}
	if len(failed) > 0 {
		return fmt.Errorf("the records are restored, but not the %s; the topics stay closed to producers until this is run again, if need be with --skip-offsets", some(failed))
	}
	if cluster != nil {
		for _, group := range cluster.Groups {
			groupSettings[group.Name] = group.Settings
		}
	}
	maps.DeleteFunc(groupSettings, func(_ string, own map[string]string) bool { return len(own) == 0 })
	for name := range groupSettings {
		err := r.WithinTimeout(ctx, func(ctx context.Context) error {
			return client.Retry(ctx, func() error {
				_, own, err := client.GroupSettings(ctx, r.target.Client, name)
				if len(own) > 0 {
					delete(groupSettings, name)
				}
				return err
			})
		})
		if err != nil {
			return fmt.Errorf("reading the settings of group %q: %w", name, err)
		}
	}
	refused, err := r.target.SetGroupSettings(ctx, groupSettings)
	r.leftOut(refused...)
	return err
}

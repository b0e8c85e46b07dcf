package backupcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/accounts"
	"quipu/cmd/internal/backup"
	"quipu/cmd/internal/client"
	"quipu/cmd/internal/transfer"
)

// readAccounts adds the users, the quotas and the cluster's own settings.
func (s *saver) readAccounts(ctx context.Context, m *backup.Manifest) error {
	return s.WithinTimeout(ctx, func(ctx context.Context) (err error) {
		if !s.skipUsers {
			m.Users, err = accounts.ReadUsers(ctx, s.source.Client)
		}
		if errors.Is(err, kerr.ClusterAuthorizationFailed) {
			return fmt.Errorf("%w: a backup needs DESCRIBE and CLUSTER_ACTION on the cluster for that, or --skip-users", err)
		} else if err != nil {
			return err
		}
		if slices.ContainsFunc(m.Users, func(user accounts.User) bool { return len(user.Credentials) == 0 }) {
			m.Warnings = append(m.Warnings, "the cluster gives out no credentials, so only the users' names are saved")
		}
		if m.Quotas, err = accounts.ReadQuotas(ctx, s.source.Client); err == nil {
			m.Settings, err = clusterSettings(ctx, s.source.Client)
		}
		if errors.Is(err, kerr.ClusterAuthorizationFailed) {
			m.Warnings, err = append(m.Warnings, "not saved: quotas and the cluster's settings: reading them needs DESCRIBE_CONFIGS on the cluster"), nil
		}
		return err
	})
}

// clusterSettings gives those that were set for all nodes while the cluster ran, but for the throttles of its reassignments.
func clusterSettings(ctx context.Context, cluster *kgo.Client) (map[string]string, error) {
	own := map[string]string{}
	err := client.Retry(ctx, func() error {
		described, err := kadm.NewClient(cluster).DescribeBrokerConfigs(ctx)
		for _, resource := range described {
			err = cmp.Or(err, client.APIError(resource.Err, resource.ErrMessage))
			for _, config := range resource.Configs {
				if config.Source == kmsg.ConfigSourceDynamicDefaultBrokerConfig && config.Value != nil && !strings.HasSuffix(config.Key, ".throttled.rate") {
					own[config.Key] = *config.Value
				}
			}
		}
		return client.RetriableIfUnanswered(err)
	})
	if err != nil {
		return nil, fmt.Errorf("reading the cluster's settings: %w", err)
	}
	return own, nil
}

// describe gives the manifest the last round's catalog, and what has been saved of its partitions.
func (s *saver) describe(m *backup.Manifest, catalog *transfer.Catalog) {
	var importing []string
	for _, topic := range catalog.Topics {
		if topic.Importing {
			importing = append(importing, topic.Name)
		}
		saved := backup.Topic{Name: topic.Name, ReplicationFactor: topic.ReplicationFactor, Settings: topic.Settings}
		for _, name := range transfer.PartitionsOf(topic) {
			saved.ID, saved.Partitions = s.current[name].id.Topic, append(saved.Partitions, s.current[name].Partition)
		}
		m.Topics = append(m.Topics, saved)
	}
	withoutOffsets := maps.Clone(catalog.GroupSettings)
	for _, group := range catalog.Groups {
		saved := backup.Group{Name: group.Name, Share: group.Share, Settings: catalog.GroupSettings[group.Name]}
		for _, o := range group.Offsets {
			if p := s.current[o.Partition]; p != nil {
				saved.Offsets = append(saved.Offsets, backup.Offset{Topic: o.Topic, Partition: o.Index, Offset: min(o.Offset, p.End), Metadata: o.Metadata})
			}
		}
		m.Groups = append(m.Groups, saved)
		delete(withoutOffsets, group.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(withoutOffsets)) {
		m.Groups = append(m.Groups, backup.Group{Name: name, Settings: withoutOffsets[name]})
	}
	for _, a := range catalog.ACLs {
		m.ACLs = append(m.ACLs, backup.ACL{
			Kind: a.ResourceType, Pattern: a.PatternType, Name: a.ResourceName, Principal: a.Principal, Host: a.Host, Operation: a.Operation, Permission: a.Permission,
		})
	}
	if len(importing) > 0 {
		m.Warnings = append(m.Warnings, "a mirror or a restore had not finished these, so they may lack records and groups' offsets: "+some(importing))
	}
	if len(catalog.NotCopied) > 0 {
		m.Warnings = append(m.Warnings, "not saved: "+some(catalog.NotCopied))
	}
}

func aclsOf(m *backup.Manifest) (acls []transfer.ACL) {
	for _, a := range m.ACLs {
		acls = append(acls, transfer.ACL{
			ResourceType: a.Kind, PatternType: a.Pattern, ResourceName: a.Name, Principal: a.Principal, Host: a.Host, Operation: a.Operation, Permission: a.Permission,
		})
	}
	return acls
}

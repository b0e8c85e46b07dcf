package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
)

// Catalog is all that is copied of a cluster, but its records and its users. Each list is in order of name.
type Catalog struct {
	ClusterID string  `json:"cluster_id"`
	Topics    []Topic `json:"topics"`
	// Groups are those with an offset in one of the topics.
	Groups []Group `json:"groups,omitempty"`
	// GroupSettings are by group, which need have no offsets.
	GroupSettings map[string]map[string]string `json:"group_settings,omitempty"`
	ACLs          []ACL                        `json:"acls,omitempty"`
	// NotCopied says what the cluster has and the catalog lacks, each in a sentence.
	NotCopied []string `json:"not_copied,omitempty"`
}

// Topic is a topic as it is to be made in a target.
type Topic struct {
	Name string `json:"name"`
	// ID is as Kafka's tools write it. It is all A's for a broker from before topics had ids.
	ID string `json:"id"`
	// Origin becomes the copy's quipu.import.source. A target's topic is written to only if it is empty, or has the same.
	Origin     string `json:"origin"`
	Partitions int32  `json:"partitions"`
	// ReplicationFactor is cut to the target's number of nodes. With 0, the target's default applies.
	ReplicationFactor int16             `json:"replication_factor"`
	Settings          map[string]string `json:"settings"`
	// CopyOf is the topic's own quipu.import.source, and Importing says that it has not been opened.
	CopyOf    string `json:"-"`
	Importing bool   `json:"-"`
}

// Compacted reports whether the topic's cleanup.policy has compact.
func (t *Topic) Compacted() bool {
	return slices.Contains(settings.Items(t.Settings["cleanup.policy"]), "compact")
}

// PartitionsOf lists the topics' partitions.
func PartitionsOf(topics ...Topic) (partitions []Partition) {
	for _, topic := range topics {
		for index := range topic.Partitions {
			partitions = append(partitions, Partition{topic.Name, index})
		}
	}
	return partitions
}

// Group is a consumer group's committed offsets, or a share group's start offsets.
type Group struct {
	Name    string   `json:"name"`
	Share   bool     `json:"share,omitempty"`
	Offsets []Offset `json:"offsets"`
	// HasMembers is as of the moment when the groups were listed.
	HasMembers bool `json:"-"`
}

// Offset is a group's place in one partition. It has no leader epoch, since the copy has its own.
type Offset struct {
	Partition
	Offset   ids.Offset `json:"offset"`
	Metadata string     `json:"metadata,omitempty"`
	// hadEpoch says that a consumer committed it, and not a tool.
	hadEpoch bool
}

// ACL is one entry, with the numbers of Kafka's protocol.
type ACL struct {
	Principal    string `json:"principal"`
	Host         string `json:"host"`
	Operation    int8   `json:"operation"`
	Permission   int8   `json:"permission"`
	ResourceType int8   `json:"resource_type"`
	ResourceName string `json:"resource_name"`
	PatternType  int8   `json:"pattern_type"`
}

func (a ACL) String() string {
	return fmt.Sprintf("%v %s from %s to %v on %v %v %q", kmsg.ACLPermissionType(a.Permission), a.Principal, a.Host,
		kmsg.ACLOperation(a.Operation), kmsg.ACLResourcePatternType(a.PatternType), kmsg.ACLResourceType(a.ResourceType), a.ResourceName)
}

// Concerns reports whether the ACL is about one of the topics, or about something other than topics.
func (a ACL) Concerns(topics []Topic) bool {
	prefixed := kmsg.ACLResourcePatternType(a.PatternType) == kmsg.ACLResourcePatternTypePrefixed
	return kmsg.ACLResourceType(a.ResourceType) != kmsg.ACLResourceTypeTopic || !prefixed && a.ResourceName == "*" ||
		slices.ContainsFunc(topics, func(t Topic) bool {
			return t.Name == a.ResourceName || prefixed && strings.HasPrefix(t.Name, a.ResourceName)
		})
}

// Catalog reads the topics that are wanted, the offsets in them, and all ACLs. Read it before the records, or an offset may lie past them.
func (c *Cluster) Catalog(ctx context.Context, wanted func(topic string) bool) (*Catalog, error) {
	catalog := new(Catalog)
	err := c.readTopics(ctx, catalog, wanted)
	if err == nil {
		copied := map[string]bool{}
		for _, topic := range catalog.Topics {
			copied[topic.Name] = true
		}
		catalog.Groups, err = c.Groups(ctx, func(topic string) bool { return copied[topic] })
	}
	if err == nil {
		err = c.readGroupSettings(ctx, catalog)
	}
	if err == nil {
		catalog.ACLs, err = c.ACLs(ctx)
		if errors.Is(err, kerr.ClusterAuthorizationFailed) {
			catalog.NotCopied, err = append(catalog.NotCopied, "ACLs: reading them needs DESCRIBE on the source cluster"), nil
		}
	}
	return catalog, err
}

// TopicNames lists the topics that are not internal.
func (c *Cluster) TopicNames(ctx context.Context) (names []string, _ error) {
	err := c.readTopics(ctx, new(Catalog), func(name string) bool {
		names = append(names, name)
		return false
	})
	return names, err
}

// brokersTopics are Kafka's own, though its metadata does not mark them as internal.
var brokersTopics = []string{"__remote_log_metadata", "__cluster_metadata"}

func (c *Cluster) readTopics(ctx context.Context, catalog *Catalog, wanted func(string) bool) error {
	topics := map[string]Topic{}
	err := c.retry(ctx, func(ctx context.Context) error {
		response, err := c.metadata(ctx, nil)
		if err != nil {
			return err
		}
		catalog.ClusterID = *cmp.Or(response.ClusterID, new(""))
		for _, t := range response.Topics {
			name, id := *t.Topic, client.TopicID(t.TopicID)
			if t.IsInternal || slices.Contains(brokersTopics, name) || !wanted(name) {
				continue
			} else if len(t.Partitions) == 0 {
				return fmt.Errorf("topic %q: %w", name, cmp.Or(client.ErrorForCode(t.ErrorCode, nil), errNoLeader))
			}
			factor := len(t.Partitions[0].Replicas)
			for _, p := range t.Partitions { // one that is being reassigned has more
				factor = min(factor, len(p.Replicas))
			}
			topics[name] = Topic{Name: name, ID: id, Origin: catalog.ClusterID + "/" + id, Partitions: int32(len(t.Partitions)), ReplicationFactor: int16(factor)}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("listing the topics: %w", err)
	}
	err = c.describeConfigs(ctx, kmsg.ConfigResourceTypeTopic, sortedKeys(topics), func(name string, configs []kmsg.DescribeConfigsResponseResourceConfig) {
		topic := topics[name]
		own := ownSettings(configs)
		topic.Settings, topic.CopyOf, topic.Importing = catalog.topicSettings(name, configs), own[settings.ImportSource], own[settings.ImportState] != ""
		catalog.Topics = append(catalog.Topics, topic)
	})
	slices.SortFunc(catalog.Topics, func(a, b Topic) int { return cmp.Compare(a.Name, b.Name) })
	slices.Sort(catalog.NotCopied)
	return err
}

// alwaysCopied decide which records are deleted, or what time they get. They are copied even at the source's
// default, since the target's may differ.
var alwaysCopied = []string{
	"cleanup.policy", "retention.ms", "retention.bytes", "delete.retention.ms", "min.compaction.lag.ms", "max.compaction.lag.ms", "message.timestamp.type",
}

// durabilitySettings are copied only where the topic has set them itself: a default for Kafka's brokers says nothing about Quipu's.
var durabilitySettings = []string{"min.insync.replicas", "unclean.leader.election.enable", "flush.messages", "flush.ms", "write.caching"}

// isLocal reports that a topic's setting is about one cluster's nodes or imports, and means nothing in another.
func isLocal(name string) bool {
	return strings.HasPrefix(name, "quipu.import.") || strings.HasSuffix(name, ".replication.throttled.replicas")
}

// topicSettings picks the settings to copy, and notes those that Quipu would refuse.
func (c *Catalog) topicSettings(topic string, configs []kmsg.DescribeConfigsResponseResourceConfig) map[string]string {
	copied := map[string]string{}
	for _, config := range configs {
		own := config.Source == kmsg.ConfigSourceDynamicTopicConfig
		inherited := config.Source != kmsg.ConfigSourceDefaultConfig && !slices.Contains(durabilitySettings, config.Name)
		if config.Value == nil || isLocal(config.Name) || !own && !inherited && !slices.Contains(alwaysCopied, config.Name) {
			continue
		}
		if err := settings.CheckTopic(config.Name, *config.Value); err == nil {
			copied[config.Name] = *config.Value
		} else if own || settings.Topics.Has(config.Name) {
			c.NotCopied = append(c.NotCopied, fmt.Sprintf("setting %s=%s of topic %s: %v", config.Name, *config.Value, topic, err))
		}
	}
	return copied
}

func (c *Cluster) readGroupSettings(ctx context.Context, catalog *Catalog) error {
	served, err := c.APIs(ctx)
	if err != nil || !served[kmsg.ListConfigResources] {
		return err
	}
	var names []string
	err = c.retry(ctx, func(ctx context.Context) error {
		request := &kmsg.ListConfigResourcesRequest{ResourceTypes: []int8{int8(kmsg.ConfigResourceTypeGroupConfig)}}
		response, err := request.RequestWith(ctx, c.Client)
		if err != nil {
			return requestError(err)
		}
		for _, resource := range response.ConfigResources {
			if response.Version > 0 { // version 0 lists subscriptions to metrics
				names = append(names, resource.Name)
			}
		}
		return client.ErrorForCode(response.ErrorCode, nil)
	})
	if errors.Is(err, kerr.ClusterAuthorizationFailed) {
		catalog.NotCopied = append(catalog.NotCopied, "groups' settings: listing them needs DESCRIBE_CONFIGS on the source cluster")
		return nil
	} else if err != nil {
		return fmt.Errorf("listing the groups that have settings: %w", err)
	}
	catalog.GroupSettings = map[string]map[string]string{}
	slices.Sort(names)
	return c.describeConfigs(ctx, kmsg.ConfigResourceTypeGroupConfig, names, func(group string, configs []kmsg.DescribeConfigsResponseResourceConfig) {
		own := ownSettings(configs)
		for _, name := range sortedKeys(own) {
			if err := settings.Groups.Check(name, own[name]); err != nil {
				catalog.NotCopied = append(catalog.NotCopied, fmt.Sprintf("setting %s=%s of group %s: %v", name, own[name], group, err))
				delete(own, name)
			}
		}
		if len(own) > 0 {
			catalog.GroupSettings[group] = own
		}
	})
}

// groupsAtOnce bounds one OffsetFetch.
const groupsAtOnce = 100

// Groups reads every group's offsets in the topics that are wanted. Offsets that wait in an open transaction are not among
// them. Under [kadm.RequireStable] it waits for those, and the error after the timeout is [kerr.UnstableOffsetCommit].
func (c *Cluster) Groups(ctx context.Context, wanted func(topic string) bool) ([]Group, error) {
	listed, err := c.listGroups(ctx)
	if err != nil {
		return nil, fmt.Errorf("listing the groups: %w", err)
	}
	for some := range slices.Chunk(listed, groupsAtOnce) {
		if err := c.retry(ctx, func(ctx context.Context) error { return c.fetchOffsets(ctx, some, wanted) }); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(listed, func(g Group) bool { return len(g.Offsets) == 0 }), nil
}

// listGroups gives them without their offsets. Each broker lists its own, so it waits until every group has a coordinator.
func (c *Cluster) listGroups(ctx context.Context) (groups []Group, _ error) {
	var listed kadm.ListedGroups
	err := c.retry(ctx, func(ctx context.Context) error {
		response, err := c.metadata(ctx, []string{"__consumer_offsets"})
		if err != nil {
			return err
		}
		for _, topic := range response.Topics {
			if slices.ContainsFunc(topic.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return p.Leader < 0 }) {
				return client.APIError(kerr.CoordinatorNotAvailable, "some have no coordinator")
			}
		}
		listed, err = kadm.NewClient(c.Client).ListGroups(ctx)
		return requestError(err)
	})
	for _, g := range listed.Sorted() {
		groups = append(groups, Group{Name: g.Group, Share: strings.EqualFold(g.GroupType, "share"), HasMembers: g.State != "" && g.State != "Empty" && g.State != "Dead"})
	}
	return groups, err
}

// fetchOffsets makes one attempt to fill in the groups' offsets.
func (c *Cluster) fetchOffsets(ctx context.Context, groups []Group, wanted func(topic string) bool) error {
	var names []string
	for _, g := range groups {
		if !g.Share {
			names = append(names, g.Name)
		}
	}
	committed := kadm.NewClient(c.Client).FetchManyOffsets(ctx, names...)
	for i := range groups {
		g := &groups[i]
		offsets, err := committed[g.Name].Fetched, committed[g.Name].Err
		if g.Offsets = nil; g.Share {
			offsets, err = client.StartOffsets(ctx, c.Client, g.Name)
		}
		for _, o := range offsets.Sorted() {
			switch {
			case !wanted(o.Topic), errors.Is(o.Err, kerr.UnknownTopicOrPartition), errors.Is(o.Err, kerr.UnknownTopicID):
			case o.Err != nil:
				err = cmp.Or(err, o.Err)
			case o.At >= 0:
				g.Offsets = append(g.Offsets, Offset{Partition{o.Topic, o.Partition}, ids.Offset(o.At), o.Metadata, !g.Share && o.LeaderEpoch >= 0})
			}
		}
		if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
			return fmt.Errorf("reading the offsets of group %q: %w", g.Name, requestError(err))
		}
	}
	return nil
}

// ACLs lists all of the cluster's ACLs. A cluster that does not authorize has none.
func (c *Cluster) ACLs(ctx context.Context) (acls []ACL, _ error) {
	err := c.retry(ctx, func(ctx context.Context) error {
		request := &kmsg.DescribeACLsRequest{
			ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny, Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
		}
		response, err := request.RequestWith(ctx, c.Client)
		if err != nil {
			return requestError(err)
		}
		for _, r := range response.Resources {
			for _, a := range r.ACLs {
				acls = append(acls, ACL{a.Principal, a.Host, int8(a.Operation), int8(a.PermissionType), int8(r.ResourceType), r.ResourceName, int8(r.ResourcePatternType)})
			}
		}
		return client.ErrorForCode(response.ErrorCode, response.ErrorMessage)
	})
	if err != nil && !errors.Is(err, kerr.SecurityDisabled) {
		return nil, fmt.Errorf("reading the ACLs: %w", err)
	}
	slices.SortFunc(acls, func(a, b ACL) int {
		return cmp.Or(cmp.Compare(a.Principal, b.Principal), cmp.Compare(a.ResourceName, b.ResourceName), cmp.Compare(a.ResourceType, b.ResourceType),
			cmp.Compare(a.PatternType, b.PatternType), cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Permission, b.Permission), cmp.Compare(a.Host, b.Host))
	})
	return acls, nil
}

package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
	"quipu/core/api/admin"
	"quipu/core/base/feature"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
)

// Copy is a topic of a target.
type Copy struct {
	ID                ids.Topic
	Partitions        int32
	ReplicationFactor int16
	// Settings are those that the topic has set itself.
	Settings map[string]string
}

// State is the topic's quipu.import.state, which is empty if it is open for writes.
func (c *Copy) State() string { return c.Settings[settings.ImportState] }

// Origin is the [Topic.Origin] that it was filled from, if any.
func (c *Copy) Origin() string { return c.Settings[settings.ImportSource] }

// CaughtUp is a time by which the copy had all that its source then had. It is in 1970 if none was noted.
func (c *Copy) CaughtUp() time.Time {
	ms, _ := strconv.ParseInt(c.Settings[settings.ImportCaughtUp], 10, 64)
	return time.UnixMilli(ms)
}

// Finished reports that the topic, which may be nil, was filled by an import and then opened.
func (c *Copy) Finished() bool { return c != nil && c.Origin() != "" && c.State() == "" }

// RequireImports makes sure that the target is a Quipu cluster whose nodes all know imports. Any other broker would take one for a plain write.
func (t *Target) RequireImports(ctx context.Context) error {
	level := int16(-1)
	err := t.retry(ctx, func(ctx context.Context) error {
		response, err := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, t.Client)
		if err != nil {
			return requestError(err)
		}
		for _, f := range response.FinalizedFeatures {
			if f.Name == feature.Name {
				level = f.MaxVersionLevel
			}
		}
		if level >= 0 && level < int16(feature.Imports) { // a cluster that has just started may be about to raise it
			return client.APIError(kerr.BrokerNotAvailable, fmt.Sprintf("the cluster runs at feature level %d, and imports need %d: `quipu node list` names the nodes to upgrade", level, feature.Imports))
		}
		return nil
	})
	if err == nil && level < 0 {
		return errors.New("the cluster at --brokers is not a Quipu that takes imports, and no other broker can keep the offsets")
	}
	return err
}

// Copies describes those of the topics that the target has, or with nil all that it has.
func (t *Target) Copies(ctx context.Context, names []string) (map[string]*Copy, error) {
	copies := map[string]*Copy{}
	err := t.retry(ctx, func(ctx context.Context) error {
		response, err := t.metadata(ctx, names)
		if err != nil {
			return err
		}
		for _, topic := range response.Topics {
			if len(topic.Partitions) > 0 {
				copies[*topic.Topic] = &Copy{ID: topic.TopicID, Partitions: int32(len(topic.Partitions)), ReplicationFactor: int16(len(topic.Partitions[0].Replicas))}
			} else if topic.ErrorCode != kerr.UnknownTopicOrPartition.Code {
				return fmt.Errorf("looking up topic %q in the target: %w", *topic.Topic, cmp.Or(client.ErrorForCode(topic.ErrorCode, nil), errNoLeader))
			}
		}
		return nil
	})
	if err == nil {
		err = t.describeConfigs(ctx, kmsg.ConfigResourceTypeTopic, sortedKeys(copies), func(name string, configs []kmsg.DescribeConfigsResponseResourceConfig) {
			copies[name].Settings = ownSettings(configs)
		})
	}
	maps.DeleteFunc(copies, func(_ string, c *Copy) bool { return c.Settings == nil })
	return copies, err
}

// NamesOf lists the topics' names.
func NamesOf(topics []Topic) []string {
	names := make([]string, len(topics))
	for i := range topics {
		names[i] = topics[i].Name
	}
	return names
}

// Check changes nothing, and gives those of the topics that the target has. Each must be a copy of the same origin, or
// have never held a record. Otherwise the error is a [*RefusalError], and the topics are still given.
func (t *Target) Check(ctx context.Context, topics []Topic) (map[string]*Copy, error) {
	copies, err := t.Copies(ctx, NamesOf(topics))
	if err != nil {
		return nil, err
	}
	reasons := map[string]Reason{}
	var unclaimed []Partition
	for _, topic := range topics {
		switch c := copies[topic.Name]; {
		case c == nil:
		case c.Origin() != "" && c.Origin() != topic.Origin:
			reasons[topic.Name] = because("in the target holds the records of another topic of that name (its cluster and id are %s, and now %s), "+
				"as when the source's topic was deleted and made again: delete it from the target, or leave it out", c.Origin(), topic.Origin)
		case c.Partitions > topic.Partitions && !c.Finished():
			reasons[topic.Name] = because("has %d partitions in the target and %d in the source, so keys would change partitions: delete it from the target, or leave it out", c.Partitions, topic.Partitions)
		case c.Origin() == "":
			unclaimed = append(unclaimed, PartitionsOf(Topic{Name: topic.Name, Partitions: c.Partitions})...)
		}
	}
	spans, err := t.Spans(ctx, unclaimed)
	if err != nil {
		return nil, err
	}
	for _, p := range slices.Backward(unclaimed) {
		if end := spans[p].End; end > 0 {
			reasons[p.Topic] = HoldsOtherRecords(fmt.Sprintf("partition %d ends at offset %d", p.Index, end))
		}
	}
	if len(reasons) > 0 {
		return copies, &RefusalError{reasons}
	}
	return copies, nil
}

// Prepare makes each topic an importing one with its partitions and settings, and gives them all as they then are. If [Target.Check]
// refuses one, it changes none. A copy that is [Copy.Finished] is left as it is, and takes no imports. It can be called again at any time.
func (t *Target) Prepare(ctx context.Context, topics []Topic) (copies map[string]*Copy, _ error) {
	for attempts := 0; ; attempts++ {
		var err error
		if copies, err = t.Check(ctx, topics); err != nil {
			return nil, err
		}
		changed, err := t.change(ctx, topics, copies)
		if err != nil {
			return nil, err
		} else if len(changed) == 0 {
			break
		} else if attempts == maxPrepareAttempts {
			return nil, client.APIError(kerr.RequestTimedOut, fmt.Sprintf("the target does not show the changes to topic %q", changed[0]))
		}
		time.Sleep(time.Duration(attempts) * minRetryPause)
		t.awaitSettings(ctx, changed, func(own map[string]string) bool { return own[settings.ImportSource] != "" })
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.topics == nil {
		t.topics = map[string]ids.Topic{}
	}
	for name, c := range copies {
		t.topics[name] = c.ID
	}
	return copies, nil
}

// maxPrepareAttempts is how often changes are made, and looked for on a node that may not have heard of them.
const maxPrepareAttempts = 10

// change makes the changes that the copies lack, and names the topics that had any.
func (t *Target) change(ctx context.Context, topics []Topic, copies map[string]*Copy) (changed []string, _ error) {
	var missing, short []Topic
	edits := map[string]map[string]*string{}
	for _, topic := range topics {
		c := copies[topic.Name]
		if c.Finished() {
			continue
		} else if c == nil {
			missing, changed = append(missing, topic), append(changed, topic.Name)
			continue
		}
		if c.Partitions < topic.Partitions {
			short = append(short, topic)
		}
		if edit := settingEdits(&topic, c); len(edit) > 0 {
			edits[topic.Name] = edit
		}
		if c.Partitions < topic.Partitions || edits[topic.Name] != nil {
			changed = append(changed, topic.Name)
		}
	}
	if err := t.alterConfigs(ctx, kmsg.ConfigResourceTypeTopic, edits); err != nil {
		return nil, err
	}
	if err := t.createPartitions(ctx, short); err != nil {
		return nil, err
	}
	return changed, t.createTopics(ctx, missing)
}

// settingEdits gives the settings to change, with nil for one to unset. What the target's operator has said about durability stays.
func settingEdits(topic *Topic, c *Copy) map[string]*string {
	edits := map[string]*string{}
	if c.Origin() == "" {
		edits[settings.ImportSource], edits[settings.ImportState] = &topic.Origin, new(settings.Importing)
	}
	for name, value := range topic.Settings {
		if have, set := c.Settings[name]; !set || !settings.Topics.Same(name, have, value) && !isLocal(name) {
			edits[name] = &value
		}
	}
	for name := range c.Settings {
		if _, wanted := topic.Settings[name]; !wanted && !isLocal(name) && !slices.Contains(durabilitySettings, name) {
			edits[name] = nil
		}
	}
	return edits
}

func (t *Target) createTopics(ctx context.Context, topics []Topic) error {
	for some := range slices.Chunk(topics, configsAtOnce) {
		err := t.retry(ctx, func(ctx context.Context) error {
			describe := &kmsg.DescribeClusterRequest{EndpointType: 1, IncludeFencedBrokers: true}
			describe.UnknownTags.Set(admin.ListenersTag, nil) // a node that lacks this client's listener can hold a replica too
			nodes, err := describe.RequestWith(ctx, t.Client)
			if err != nil {
				return requestError(err)
			}
			request := kmsg.NewPtrCreateTopicsRequest()
			request.TimeoutMillis = int32(importTimeout.Milliseconds())
			for _, topic := range some {
				asked := kmsg.CreateTopicsRequestTopic{Topic: topic.Name, NumPartitions: topic.Partitions, ReplicationFactor: cmp.Or(min(topic.ReplicationFactor, int16(len(nodes.Brokers))), -1)}
				for name, value := range settingEdits(&topic, new(Copy)) {
					asked.Configs = append(asked.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: value})
				}
				request.Topics = append(request.Topics, asked)
			}
			response, err := request.RequestWith(ctx, t.Client)
			if err != nil {
				return requestError(err)
			}
			for _, topic := range response.Topics {
				if err := client.ErrorForCode(topic.ErrorCode, topic.ErrorMessage); errors.Is(err, kerr.InvalidReplicationFactor) { // nodes are down
					return fmt.Errorf("making topic %q: %w", topic.Topic, client.APIError(kerr.BrokerNotAvailable, *cmp.Or(topic.ErrorMessage, new(""))))
				} else if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
					return fmt.Errorf("making topic %q: %w", topic.Topic, err)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *Target) createPartitions(ctx context.Context, topics []Topic) error {
	if len(topics) == 0 {
		return nil
	}
	return t.retry(ctx, func(ctx context.Context) error {
		request := &kmsg.CreatePartitionsRequest{TimeoutMillis: int32(importTimeout.Milliseconds())}
		for _, topic := range topics {
			request.Topics = append(request.Topics, kmsg.CreatePartitionsRequestTopic{Topic: topic.Name, Count: topic.Partitions})
		}
		response, err := request.RequestWith(ctx, t.Client)
		if err != nil {
			return requestError(err)
		}
		for _, topic := range response.Topics {
			// An earlier attempt may have added them. If the count was refused, Prepare will not find it.
			if err := client.ErrorForCode(topic.ErrorCode, topic.ErrorMessage); err != nil && !errors.Is(err, kerr.InvalidPartitions) {
				return fmt.Errorf("adding partitions to topic %q: %w", topic.Topic, err)
			}
		}
		return nil
	})
}

// alterConfigs sets, or for nil unsets, the settings of each resource. It goes on after one that is refused.
func (t *Target) alterConfigs(ctx context.Context, kind kmsg.ConfigResourceType, edits map[string]map[string]*string) (refused error) {
	for names := range slices.Chunk(sortedKeys(edits), configsAtOnce) {
		err := t.retry(ctx, func(ctx context.Context) (failure error) {
			request := kmsg.NewPtrIncrementalAlterConfigsRequest()
			for _, name := range names {
				resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kind, ResourceName: name}
				for setting, value := range edits[name] {
					edit := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: setting, Value: value}
					if value == nil {
						edit.Op = kmsg.IncrementalAlterConfigOpDelete
					}
					resource.Configs = append(resource.Configs, edit)
				}
				request.Resources = append(request.Resources, resource)
			}
			response, err := request.RequestWith(ctx, t.Client)
			if err != nil {
				return requestError(err)
			}
			for _, r := range response.Resources {
				if err := client.ErrorForCode(r.ErrorCode, r.ErrorMessage); kerr.IsRetriable(err) {
					failure = fmt.Errorf("changing the settings of %q: %w", r.ResourceName, err)
				} else if err != nil {
					refused = cmp.Or(refused, fmt.Errorf("changing the settings of %q: %w", r.ResourceName, err))
				}
			}
			return failure
		})
		if err != nil {
			return err
		}
	}
	return refused
}

// SetState gives importing topics another quipu.import.state.
func (t *Target) SetState(ctx context.Context, topics []string, state string) error {
	return t.editState(ctx, topics, map[string]*string{settings.ImportState: &state}, state)
}

// Open ends the topics' import, for good. They then take producers' records, and retention and compaction begin.
func (t *Target) Open(ctx context.Context, topics []string) error {
	return t.editState(ctx, topics, map[string]*string{settings.ImportState: nil, settings.ImportCaughtUp: nil}, "")
}

// editState makes the same edit to each topic, and waits until the nodes show the state that it gives.
func (t *Target) editState(ctx context.Context, topics []string, edit map[string]*string, state string) error {
	edits := map[string]map[string]*string{}
	for _, topic := range topics {
		edits[topic] = edit
	}
	if err := t.alterConfigs(ctx, kmsg.ConfigResourceTypeTopic, edits); err != nil {
		return err
	}
	t.awaitSettings(ctx, topics, func(own map[string]string) bool { return own[settings.ImportState] == state })
	return nil
}

// NoteCaughtUp stores each topic's time as its [Copy.CaughtUp].
func (t *Target) NoteCaughtUp(ctx context.Context, times map[string]time.Time) error {
	edits := map[string]map[string]*string{}
	for topic, at := range times {
		edits[topic] = map[string]*string{settings.ImportCaughtUp: new(strconv.FormatInt(at.UnixMilli(), 10))}
	}
	return t.alterConfigs(ctx, kmsg.ConfigResourceTypeTopic, edits)
}

// propagationTimeout bounds the wait for a change to reach every node. That takes milliseconds, unless a node is in trouble.
const propagationTimeout = 5 * time.Second

// awaitSettings waits until each node that answers shows a change to the topics. The change is made, so this cannot fail.
func (t *Target) awaitSettings(ctx context.Context, topics []string, shown func(own map[string]string) bool) {
	ctx, cancel := context.WithTimeout(ctx, propagationTimeout)
	defer cancel()
	lacking := func(r kmsg.DescribeConfigsResponseResource) bool { return !shown(ownSettings(r.Configs)) }
	var nodes sync.WaitGroup
	for _, node := range t.Client.DiscoveredBrokers() {
		nodes.Go(func() {
			for names := range slices.Chunk(topics, configsAtOnce) {
				for {
					response, err := newDescribeConfigs(kmsg.ConfigResourceTypeTopic, names).RequestWith(ctx, node)
					if err != nil {
						return
					} else if !slices.ContainsFunc(response.Resources, lacking) {
						break
					}
					time.Sleep(minRetryPause / 10)
				}
			}
		})
	}
	nodes.Wait()
}

// Delete deletes a copy, unless another topic has taken its name.
func (t *Target) Delete(ctx context.Context, name string, c *Copy) error {
	err := t.retry(ctx, func(ctx context.Context) error {
		request := &kmsg.DeleteTopicsRequest{TimeoutMillis: int32(importTimeout.Milliseconds()), Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: c.ID}}}
		response, err := request.RequestWith(ctx, t.Client)
		if err != nil {
			return requestError(err)
		}
		for _, topic := range response.Topics {
			if topic.ErrorCode != kerr.UnknownTopicID.Code {
				err = client.ErrorForCode(topic.ErrorCode, topic.ErrorMessage)
			}
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("deleting topic %q from the target: %w", name, err)
	}
	client.AwaitPartitionCounts(ctx, t.Client, map[string]int{name: 0})
	return nil
}

package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
	"quipu/core/base/ids"
)

// Cluster is what can be asked of a source and of a target alike. Its methods may be called concurrently.
type Cluster struct {
	Client *kgo.Client
	// Timeout is how long one step is retried through elections and outages. The
	// error after that is retriable, by [kerr.IsRetriable], for a caller that has more patience.
	Timeout time.Duration
}

// Partition names a partition.
type Partition struct {
	Topic string `json:"topic"`
	Index int32  `json:"partition"`
}

func (p Partition) String() string { return fmt.Sprintf("%s-%d", p.Topic, p.Index) }

// Compare orders partitions by topic and index.
func (p Partition) Compare(other Partition) int {
	return cmp.Or(cmp.Compare(p.Topic, other.Topic), cmp.Compare(p.Index, other.Index))
}

// retry repeats an attempt for as long as its error is retriable, up to the timeout.
func (c *Cluster) retry(ctx context.Context, attempt func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	err := client.Retry(limited, func() error { return attempt(limited) })
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// requestError turns what a request failed with into an API error, which is retriable unless the broker has refused.
func requestError(err error) error { return client.RetriableIfUnanswered(client.APIError(err, "")) }

// metadata describes the topics, or with nil all of them. It never makes one.
func (c *Cluster) metadata(ctx context.Context, topics []string) (*kmsg.MetadataResponse, error) {
	request := kmsg.NewPtrMetadataRequest()
	if topics != nil {
		request.Topics = make([]kmsg.MetadataRequestTopic, len(topics))
	}
	for i := range topics {
		request.Topics[i].Topic = &topics[i]
	}
	response, err := request.RequestWith(ctx, c.Client)
	if err != nil {
		return nil, requestError(err)
	}
	response.Topics = slices.DeleteFunc(response.Topics, func(t kmsg.MetadataResponseTopic) bool { return t.Topic == nil })
	return response, nil
}

// ID is the cluster's id.
func (c *Cluster) ID(ctx context.Context) (id string, err error) {
	err = c.retry(ctx, func(ctx context.Context) error {
		response, err := c.metadata(ctx, []string{})
		if err == nil && response.ClusterID != nil {
			id = *response.ClusterID
		}
		return err
	})
	return id, err
}

// APIs lists what the cluster serves.
func (c *Cluster) APIs(ctx context.Context) (served map[kmsg.Key]bool, err error) {
	err = c.retry(ctx, func(ctx context.Context) error {
		response, err := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, c.Client)
		if err != nil {
			return requestError(err)
		}
		served = map[kmsg.Key]bool{}
		for _, api := range response.ApiKeys {
			served[kmsg.Key(api.ApiKey)] = true
		}
		return client.ErrorForCode(response.ErrorCode, nil)
	})
	return served, err
}

// Span is a partition's offsets. Committed records lie from Start up to Stable, which is below End while a transaction is open.
type Span struct{ Start, Stable, End ids.Offset }

// The times by which ListOffsets asks for the two ends of a partition.
const latest, earliest = -1, -2

// Spans gives the partitions' offsets. Beside an error it gives those that it did learn.
func (c *Cluster) Spans(ctx context.Context, partitions []Partition) (map[Partition]Span, error) {
	starts, stables, ends := map[Partition]ids.Offset{}, map[Partition]ids.Offset{}, map[Partition]ids.Offset{}
	err := c.retry(ctx, func(ctx context.Context) error {
		// In this order, since each only rises.
		return cmp.Or(c.listOffsets(ctx, partitions, earliest, false, starts), c.listOffsets(ctx, partitions, latest, true, stables), c.listOffsets(ctx, partitions, latest, false, ends))
	})
	spans := make(map[Partition]Span, len(ends))
	for p, end := range ends {
		start, hasStart := starts[p]
		if stable, hasStable := stables[p]; hasStart && hasStable {
			spans[p] = Span{Start: min(start, stable, end), Stable: min(stable, end), End: end}
		}
	}
	return spans, err
}

// listOffsets makes one attempt to look up the partitions that found lacks.
func (c *Cluster) listOffsets(ctx context.Context, partitions []Partition, time int64, committed bool, found map[Partition]ids.Offset) error {
	request := kmsg.NewPtrListOffsetsRequest()
	if committed {
		request.IsolationLevel = readCommitted
	}
	missing := slices.DeleteFunc(slices.Clone(partitions), func(p Partition) bool { _, known := found[p]; return known })
	slices.SortFunc(missing, Partition.Compare)
	for _, p := range missing {
		if n := len(request.Topics); n == 0 || request.Topics[n-1].Topic != p.Topic {
			request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: p.Topic})
		}
		asked, topic := kmsg.NewListOffsetsRequestTopicPartition(), &request.Topics[len(request.Topics)-1]
		asked.Partition, asked.Timestamp = p.Index, time
		topic.Partitions = append(topic.Partitions, asked)
	}
	if len(missing) == 0 {
		return nil
	}
	failures := map[Partition]error{}
	for _, shard := range c.Client.RequestSharded(ctx, request) {
		response, answered := shard.Resp.(*kmsg.ListOffsetsResponse)
		if !answered || shard.Err != nil {
			continue
		}
		for _, topic := range response.Topics {
			for _, answer := range topic.Partitions {
				if p := (Partition{topic.Topic, answer.Partition}); answer.ErrorCode != 0 {
					failures[p] = client.ErrorForCode(answer.ErrorCode, nil)
				} else if answer.Offset >= 0 {
					found[p] = ids.Offset(answer.Offset)
				}
			}
		}
	}
	for _, p := range missing {
		if _, known := found[p]; !known {
			return fmt.Errorf("asking for the offsets of %s: %w", p, cmp.Or(failures[p], errNoLeader))
		}
	}
	return nil
}

var errNoLeader = client.APIError(kerr.LeaderNotAvailable, "no leader answers")

// configsAtOnce bounds one DescribeConfigs, whose answer is some kilobytes for each resource.
const configsAtOnce = 200

// describeConfigs shows visit the settings of each resource, unless it does not exist.
func (c *Cluster) describeConfigs(ctx context.Context, kind kmsg.ConfigResourceType, names []string, visit func(name string, configs []kmsg.DescribeConfigsResponseResourceConfig)) error {
	for some := range slices.Chunk(names, configsAtOnce) {
		var response *kmsg.DescribeConfigsResponse
		err := c.retry(ctx, func(ctx context.Context) (err error) {
			if response, err = newDescribeConfigs(kind, some).RequestWith(ctx, c.Client); err != nil {
				return requestError(err)
			}
			for _, resource := range response.Resources {
				if err := client.ErrorForCode(resource.ErrorCode, resource.ErrorMessage); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
					return fmt.Errorf("reading the settings of %q: %w", resource.ResourceName, err)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
		for _, resource := range response.Resources {
			if resource.ErrorCode == 0 {
				visit(resource.ResourceName, resource.Configs)
			}
		}
	}
	return nil
}

func newDescribeConfigs(kind kmsg.ConfigResourceType, names []string) *kmsg.DescribeConfigsRequest {
	request := kmsg.NewPtrDescribeConfigsRequest()
	for _, name := range names {
		request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kind, ResourceName: name})
	}
	return request
}

// ownSettings picks the settings that were set for a topic or a group itself.
func ownSettings(configs []kmsg.DescribeConfigsResponseResourceConfig) map[string]string {
	own := map[string]string{}
	for _, config := range configs {
		if config.Value != nil && (config.Source == kmsg.ConfigSourceDynamicTopicConfig || config.Source == kmsg.ConfigSourceGroupConfig) {
			own[config.Name] = *config.Value
		}
	}
	return own
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

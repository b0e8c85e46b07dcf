package nodecmd

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/mover"
)

const minISRSetting = "min.insync.replicas"

// minISRs is what it takes to know each partition's min.insync.replicas.
type minISRs struct {
	// set has the setting of each topic that does not go by the default, a majority.
	set map[string]int
	// adding counts the replicas that a reassignment is adding. They do not raise the minimum.
	adding map[mover.Name]int
	// assumed says why some topics are taken to have the default, if any are.
	assumed error
}

func (m minISRs) of(p *mover.Partition) int {
	factor := len(p.Replicas) - m.adding[p.Name]
	return min(cmp.Or(m.set[p.Topic], factor/2+1), factor)
}

// askMinISRs never fails the command, which must work for a user who may not read settings.
func askMinISRs(ctx context.Context, kafka *kgo.Client, cluster *mover.Cluster) minISRs {
	ctx, cancel := context.WithTimeout(ctx, client.QuorumTimeout)
	defer cancel()
	m, controller := minISRs{set: map[string]int{}, adding: map[mover.Name]int{}}, kafka.Broker(int(cluster.Controller))
	if len(cluster.Partitions) > 0 {
		m.assumed = m.askSettings(ctx, controller, cluster)
		m.askReassignments(ctx, controller)
	}
	return m
}

func (m minISRs) askSettings(ctx context.Context, node kmsg.Requestor, cluster *mover.Cluster) error {
	request := kmsg.NewPtrDescribeConfigsRequest()
	for _, p := range cluster.Partitions {
		if p.Index == 0 {
			request.Resources = append(request.Resources,
				kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: p.Topic, ConfigNames: []string{minISRSetting}})
		}
	}
	response, err := request.RequestWith(ctx, node)
	if err != nil {
		return err
	}
	for _, topic := range response.Resources {
		if err == nil && topic.ErrorCode == kerr.TopicAuthorizationFailed.Code {
			err = fmt.Errorf("the user lacks DESCRIBE_CONFIGS on %s", client.Safe(topic.ResourceName))
		}
		for _, setting := range topic.Configs {
			if setting.Value != nil && setting.Source != kmsg.ConfigSourceDefaultConfig {
				m.set[topic.ResourceName], _ = strconv.Atoi(*setting.Value) // the broker checked it
			}
		}
	}
	return err
}

// askReassignments can do without an answer. The replicas being added then count, which only makes a
// minimum too high.
func (m minISRs) askReassignments(ctx context.Context, node kmsg.Requestor) {
	response, err := (&kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: int32(client.QuorumTimeout.Milliseconds())}).RequestWith(ctx, node)
	if err != nil {
		return
	}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			m.adding[mover.Name{Topic: topic.Topic, Index: p.Partition}] = len(p.AddingReplicas)
		}
	}
}

package nodecmd

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/mover"
	"quipu/core/base/feature"
)

// levels is what the running nodes say of feature levels.
type levels struct {
	// cluster is the level in force. It is 0 if no node tells it, as none of the first release does.
	cluster feature.Level
	// highest has the highest level that each node agrees to, for those that answered.
	highest map[int32]feature.Level
}

func askLevels(ctx context.Context, kafka *kgo.Client, cluster *mover.Cluster) levels {
	ctx, cancel := context.WithTimeout(ctx, client.QuorumTimeout)
	defer cancel()
	answers := make([]*kmsg.ApiVersionsResponse, len(cluster.Nodes))
	var asked sync.WaitGroup
	for i, node := range cluster.Nodes {
		if node.Up {
			request := kmsg.NewPtrApiVersionsRequest()
			request.ClientSoftwareName, request.ClientSoftwareVersion = "quipu", "1"
			asked.Go(func() { answers[i], _ = request.RequestWith(ctx, kafka.Broker(int(node.ID))) })
		}
	}
	asked.Wait()
	l := levels{highest: map[int32]feature.Level{}}
	for i, answer := range answers {
		if answer != nil && answer.ErrorCode == 0 {
			l.read(cluster.Nodes[i].ID, answer)
		}
	}
	return l
}

func (l *levels) read(node int32, answer *kmsg.ApiVersionsResponse) {
	l.highest[node] = feature.Initial
	for _, supported := range answer.SupportedFeatures {
		if supported.Name == feature.Name {
			l.highest[node] = feature.Level(supported.MaxVersion)
		}
	}
	for _, finalized := range answer.FinalizedFeatures {
		if finalized.Name == feature.Name {
			l.cluster = max(l.cluster, feature.Level(finalized.MaxVersionLevel))
		}
	}
}

// heldBackBy reports whether a node keeps the cluster from a level that this command,
// or some node, knows. A node that is down does, since it may return with any release.
func (l levels) heldBackBy(node int32) bool {
	known := feature.Highest
	for _, level := range l.highest {
		known = max(known, level)
	}
	return 0 < l.cluster && l.cluster < known && l.highest[node] <= l.cluster
}

// remark is the line about the nodes that hold the level back, or "" if none does.
func (l levels) remark(cluster *mover.Cluster) string {
	var older, down []int32
	for _, node := range cluster.Nodes {
		switch {
		case !l.heldBackBy(node.ID):
		case l.highest[node.ID] == 0:
			down = append(down, node.ID)
		default:
			older = append(older, node.ID)
		}
	}
	var remedies []string
	if len(older) > 0 {
		remedies = append(remedies, "upgrade, or lift max.feature.level on, "+nodes(older))
	}
	if len(down) > 0 {
		remedies = append(remedies, "start "+nodes(down))
	}
	if len(remedies) == 0 {
		return ""
	}
	return fmt.Sprintf("the feature level is held back at %d: %s", l.cluster, strings.Join(remedies, "; "))
}

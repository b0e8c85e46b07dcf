package recovercmd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
	"quipu/core/base/ids"
	"quipu/core/cluster/recovery"
)

// liveness is what is found at a node's client address.
type liveness int

const (
	// absent also stands for a node of another cluster, and for one that has yet to join any and so is silent.
	absent liveness = iota
	// unidentified is something that takes the connection and does not say what it is, as a secured node does.
	unidentified
	running
	runningWithController
)

// checkStopped refuses to recover a cluster that still has a controller. The recovered node would stop all of its
// nodes, and go on without the records that only they have. It gives remarks on what else it has found.
func (o *options) checkStopped(ctx context.Context, plan *recovery.Plan) (remarks []string, err error) {
	secured, err := o.security.Opts()
	if err != nil {
		return nil, err
	}
	nodes := plan.Image.Nodes()
	found := make([]liveness, len(nodes))
	var probes sync.WaitGroup
	for i, node := range nodes {
		probes.Go(func() { found[i] = probe(ctx, node.ClientAddress, plan.Image.ClusterID, secured) })
	}
	probes.Wait()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	by := map[liveness][]ids.Node{}
	for i, node := range nodes {
		by[found[i]] = append(by[found[i]], node.ID)
	}
	up := slices.Sorted(slices.Values(slices.Concat(by[running], by[runningWithController])))
	switch newest := plan.Folders[0]; {
	case slices.Contains(up, newest.Node): // This command holds the folder's lock, so that node has another.
		return []string{fmt.Sprintf("node %d runs, so %s is a copy: start it only at other addresses, as a rehearsal", newest.Node, newest.Name)}, nil
	case len(by[runningWithController]) > 0:
		return nil, fmt.Errorf("the cluster runs on %s and has a controller, so it needs no recovery: start node %d as it is. "+
			"A recovery would stop the cluster, and lose what this folder lacks", ids.FormatNodes(up), newest.Node)
	case len(up) > 0:
		remarks = append(remarks, fmt.Sprintf("still running: %s. Stop every survivor first, and compare their metadata", ids.FormatNodes(up)))
	}
	if unknown := by[unidentified]; len(unknown) > 0 {
		remark := fmt.Sprintf("perhaps still running: %s, where a connection is taken and then closed or refused a login. "+
			"A recovery stops a cluster that runs: give this command --user or --tls, so that it can ask", ids.FormatNodes(unknown))
		// A proxy in front of a dead node looks the same, so the operator may go on, but only having seen this.
		if o.yes && 2*len(votersAmong(plan, slices.Concat(unknown, up))) > len(plan.Image.Voters) {
			return nil, fmt.Errorf("%s. If they are surely gone, leave out --yes and answer the question", remark)
		}
		remarks = append(remarks, remark)
	}
	return remarks, nil
}

func votersAmong(plan *recovery.Plan, nodes []ids.Node) []ids.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(node ids.Node) bool { return !slices.Contains(plan.Image.Voters, node) })
}

func probe(ctx context.Context, address, clusterID string, secured []kgo.Opt) liveness {
	kafka, err := kgo.NewClient(slices.Concat(secured, []kgo.Opt{kgo.SeedBrokers(address), kgo.ClientID("quipu"), kgo.DisableClientMetrics()})...)
	if err != nil {
		return absent
	}
	defer kafka.Close()
	node := kafka.SeedBrokers()[0]
	limited, cancel := context.WithTimeout(ctx, client.QuorumTimeout)
	defer cancel()
	metadata, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}).RequestWith(limited, node)
	var failed *net.OpError
	switch {
	case err != nil && (limited.Err() != nil || errors.As(err, &failed) && failed.Op == "dial"):
		return absent
	case err != nil:
		return unidentified
	case metadata.ClusterID == nil || *metadata.ClusterID != clusterID:
		return absent
	}
	if quorum, err := client.DescribeQuorum(ctx, node); err == nil && quorum.ErrorCode == 0 {
		return runningWithController
	}
	return running
}

package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core"
	"quipu/core/protocol/quota"
	"quipu/invariants"
	"quipu/invariants/quotas"
	"quipu/sim/cluster"
	"quipu/sim/workload"
	"quipu/sim/world"
)

// quotaUse names one client's use of one quota at one node.
type quotaUse struct {
	client, address string
	kind            quota.Kind
}

// quotaJudge holds the clients of a plan to the quotas that it gives them.
type quotaJudge struct {
	*run
	uses map[quotaUse]*quotas.Client
	// processes has the process that each use was last seen at. A node forgets all use when it restarts.
	processes map[quotaUse]*core.Broker
}

// judgeQuotas has each Produce and Fetch of the plan's clients judged, if the plan sets quotas.
func (r *run) judgeQuotas() {
	if !r.plan.Workload.SetsQuotas() {
		return
	}
	j := &quotaJudge{run: r, uses: map[quotaUse]*quotas.Client{}, processes: map[quotaUse]*core.Broker{}}
	next, addresses := r.clients.Observe, r.cluster.BootstrapServers()
	r.clients.Observe = func(from *world.Task, address string, request kmsg.Request) func(kmsg.Response, error) {
		ended, at := next(from, address, request), slices.Index(addresses, address)
		kind, counted := map[int16]quota.Kind{kmsg.Produce.Int16(): quota.Produce, kmsg.Fetch.Int16(): quota.Fetch}[request.Key()]
		if !counted || at < 0 {
			return ended
		}
		use, node, sent := quotaUse{from.Name(), address, kind}, r.cluster.Nodes[at], r.world.Now()
		process := processWithQuota(node, use)
		return func(response kmsg.Response, err error) {
			ended(response, err)
			// After a failure the client has a new connection, which is owed one request however much it has used.
			if err != nil || process == nil || process != processWithQuota(node, use) || process != j.processes[use] {
				delete(j.uses, use)
				j.processes[use] = process
			}
			if response != nil {
				r.report(j.judge(use, process != nil && process == processWithQuota(node, use), sent, request, response))
			}
		}
	}
}

// processWithQuota is a node's process, if that has applied a quota for the use. The value is the plan's to say.
func processWithQuota(node *cluster.Node, use quotaUse) *core.Broker {
	if image := node.View().Image; image != nil && image.Quotas.Value(quota.Entity{ClientID: quota.Name{Text: use.client}}, use.kind) > 0 {
		return node.Broker()
	}
	return nil
}

func (j *quotaJudge) judge(use quotaUse, inForce bool, sent time.Duration, request kmsg.Request, response kmsg.Response) *invariants.Violation {
	millis, _ := response.(kmsg.ThrottleResponse).Throttle()
	rate := j.plan.Workload.QuotaOf(use.client)
	if rate == 0 && millis != 0 {
		return invariants.Broken(quotas.PromiseUnlimited, "%s was given a throttle time of %d ms by %s", use.client, millis, use.address)
	}
	if !inForce {
		return nil
	}
	if j.uses[use] == nil {
		j.uses[use] = &quotas.Client{Rate: float64(rate), Burst: workload.QuotaBurst(j.plan.Settings)}
	}
	x := quotas.Exchange{Sent: sent, Answered: j.world.Now(), RecordBytes: recordBytes(request, response), ThrottleTime: time.Duration(millis) * time.Millisecond}
	if v := j.uses[use].Judge(x); v != nil {
		return v.About(fmt.Sprintf("%s of %s at %s", use.kind, use.client, use.address))
	}
	return nil
}

func recordBytes(request kmsg.Request, response kmsg.Response) (bytes int) {
	if produce, ok := request.(*kmsg.ProduceRequest); ok {
		for _, topic := range produce.Topics {
			for _, p := range topic.Partitions {
				bytes += len(p.Records)
			}
		}
		return bytes
	}
	for _, topic := range response.(*kmsg.FetchResponse).Topics {
		for _, p := range topic.Partitions {
			bytes += len(p.RecordBatches)
		}
	}
	return bytes
}

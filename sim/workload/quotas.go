package workload

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants"
)

// knobQuota gives a producer or a consumer a quota of that many bytes a second, if the plan has a client that
// sets quotas. No client here waits out a throttle time.
const knobQuota = "quota"

var byteRates = []string{"producer_byte_rate", "consumer_byte_rate"}

// AddQuotas gives some of the producers and consumers a quota, near what they would use, and adds the client that sets those.
func (p *Plan) AddQuotas(r *rand.Rand) {
	for _, c := range p.Clients {
		if (c.Kind == kindProducer || c.Kind == kindConsumer) && !chance(r, 4) {
			c.Knobs[knobQuota] = oneOf(r, 300, 1000, 3000, 10_000)
		}
	}
	p.addClient(r, Client{Kind: kindQuota, Topics: []string{p.Topics[0].Name}, PaceMs: oneOf(r, 20, 300)})
}

// SetsQuotas reports whether the plan has a client that sets quotas.
func (p *Plan) SetsQuotas() bool {
	return slices.ContainsFunc(p.Clients, func(c Client) bool { return c.Kind == kindQuota })
}

// QuotaOf is the bytes a second that a client is to be held to, or 0.
func (p *Plan) QuotaOf(name string) int {
	if i := slices.IndexFunc(p.Clients, func(c Client) bool { return c.Name == name }); i >= 0 {
		return max(p.Clients[i].Knobs[knobQuota], 0)
	}
	return 0
}

// QuotaBurst is the most that a client can save up under the nodes' settings, by the manual.
func QuotaBurst(settings map[string]string) time.Duration {
	windows, _ := strconv.Atoi(cmp.Or(settings["quota.window.num"], "11"))
	seconds, _ := strconv.Atoi(cmp.Or(settings["quota.window.size.seconds"], "1"))
	size := time.Duration(seconds) * time.Second
	return max(time.Duration(windows-1)*size, size/2)
}

// quotaChecker holds the quotas that the cluster has confirmed for users who never connect.
type quotaChecker struct{ confirmed map[string]float64 }

// runQuotaClient sets each client's quota, and then those of more and more users, while the faults go on.
// It removes the clients' at the end, so that they can finish in time.
func runQuotaClient(proc *process) {
	const users = 20
	c := sharedChecker(proc.run, proc.plan.Name, func() *quotaChecker { return &quotaChecker{confirmed: map[string]float64{}} })
	limited := slices.DeleteFunc(slices.Clone(proc.run.plan.Clients), func(c Client) bool { return c.Knobs[knobQuota] <= 0 })
	for _, client := range limited {
		for proc.working() && !proc.alterQuota(proc.AnyBroker(), "client-id", client.Name, float64(client.Knobs[knobQuota])) {
			proc.pause()
		}
	}
	for number := 1; proc.working(); number++ {
		if name := "tenant-" + strconv.Itoa(number); number <= users && proc.alterQuota(proc.AnyBroker(), "user", name, float64(number)) {
			c.confirmed[name] = float64(number)
		}
		proc.Wait(&proc.run.finished, time.Duration(number)*proc.randomPause())
	}
	for _, client := range limited {
		for !proc.alterQuota(proc.AnyBroker(), "client-id", client.Name, 0) {
			proc.Backoff()
		}
	}
}

// alterQuota sets both byte rates of an entity, or with 0 removes them, and reports whether a node confirmed that.
func (proc *process) alterQuota(node, entityType, name string, value float64) bool {
	entry := kmsg.AlterClientQuotasRequestEntry{Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: entityType, Name: &name}}}
	for _, key := range byteRates {
		entry.Ops = append(entry.Ops, kmsg.AlterClientQuotasRequestEntryOp{Key: key, Value: value, Remove: value == 0})
	}
	answer, err := proc.RequestWithWait(node, &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{entry}}, changeWait)
	if err == nil {
		err = kerr.ErrorForCode(answer.(*kmsg.AlterClientQuotasResponse).Entries[0].ErrorCode)
	}
	proc.countOrReport("quotas_altered", err)
	return err == nil
}

// finalRequests requires every node to describe all the confirmed quotas. It first has the node confirm
// a change, which shows that its metadata is up to date.
func (c *quotaChecker) finalRequests(proc *process) {
	for _, node := range proc.run.brokers {
		var answer kmsg.Response
		for answer == nil {
			if proc.alterQuota(node, "user", "nobody", 0) {
				answer, _ = proc.RequestWithWait(node, &kmsg.DescribeClientQuotasRequest{}, changeWait) // nil after a failure
			}
			if answer == nil {
				proc.Backoff()
			}
		}
		found := 0
		for _, entry := range answer.(*kmsg.DescribeClientQuotasResponse).Entries {
			want := c.confirmed[*entry.Entity[0].Name]
			if len(entry.Values) == len(byteRates) && entry.Values[0].Value == want && entry.Values[1].Value == want {
				found++
			}
		}
		if found != len(c.confirmed) {
			proc.ReportBadResponse("%s describes %d of the %d quotas that were confirmed", node, found, len(c.confirmed))
		}
		proc.run.judged(kmsg.DescribeClientQuotas)
		proc.run.judged(kmsg.AlterClientQuotas)
	}
}

func (*quotaChecker) check(*Run, *Result, bool) *invariants.Violation { return nil } // finalRequests has reported any violation.

package sim

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/invariants"
	"quipu/invariants/answers"
	"quipu/sim/workload"
	"quipu/sim/world"
)

// judgeAnswers has each answer to the plan's clients judged as it arrives. The function that it returns gives the first
// violation, and adds to the counts. A wrong answer is often the first sign of a worse fault, so the run goes on to find that.
func (r *run) judgeAnswers() (conclude func() *invariants.Violation) {
	checker, next := answers.NewChecker(r.checker, r.watcher.Metadata), r.clients.Observe
	nodeAt := map[string]ids.Node{}
	for i, address := range r.cluster.BootstrapServers() {
		nodeAt[address] = r.cluster.Nodes[i].ID
	}
	var first *invariants.Violation
	keep := func(v *invariants.Violation) {
		if v != nil && first == nil {
			first = v.About("at " + r.world.Now().String())
			r.world.Tracef("checker", "a wrong answer: %s", v.Detail)
		}
	}
	r.clients.Observe = func(from *world.Task, address string, request kmsg.Request) func(kmsg.Response, error) {
		ended := next(from, address, request)
		exchange, v := checker.Sent(nodeAt[address], request)
		keep(v)
		return func(response kmsg.Response, err error) {
			if ended(response, err); response != nil {
				keep(exchange.Answered(response))
			}
		}
	}
	return func() *invariants.Violation {
		for api, count := range checker.Judged {
			r.result.Counts[workload.JudgedCount(api)] += count
		}
		return first
	}
}

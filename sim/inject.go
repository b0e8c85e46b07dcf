package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"quipu/core/base/guard"
	"quipu/invariants/replicas"
	"quipu/net/simnet"
)

// injector plays a plan's faults.
type injector struct {
	*run
	network *simnet.Network
	// armed holds the faults that wait for each mark.
	armed map[string][]Fault
	cuts  map[[2]string]int
	// lostVotes counts the voters that have lost their Raft logs since all last had their votes.
	lostVotes int
	// calm is set once no more faults strike, and healed once none is left.
	calm, healed bool
}

func newInjector(r *run) *injector {
	return &injector{run: r, network: r.world.Network(), armed: map[string][]Fault{}, cuts: map[[2]string]int{}}
}

// schedule lets the faults fall when their time comes. Same is whom that role then means.
func (in *injector) schedule(faults []Fault, same string) {
	for _, f := range faults {
		in.after(f.After, func() {
			if f.Mark != "" {
				in.armed[f.Mark] = append(in.armed[f.Mark], f)
			} else {
				in.after(f.Delay, func() { in.strike(f, same) })
			}
		})
	}
}

// after runs f once d has passed, or with no wait within this very event.
func (in *injector) after(d Duration, f func()) {
	if d == 0 {
		f()
	} else {
		in.world.After(time.Duration(d), f)
	}
}

// reached strikes in the middle of the node's turn or job, before any of what it
// is about to send has left.
func (in *injector) reached(n *node, mark *guard.Mark) {
	faults := in.armed[mark.Name]
	delete(in.armed, mark.Name)
	for _, f := range faults {
		in.after(f.Delay, func() { in.strike(f, n.Name()) })
	}
}

func (in *injector) strike(f Fault, same string) {
	if in.calm {
		return
	}
	kind := findKind(f.Kind)
	b := blow{injector: in, Fault: f}
	var partition replicas.PartitionState
	if all := in.replicas.LatestMetadata().Partitions; len(all) > 0 {
		partition = all[f.Partition%len(all)]
		b.partition = partition.ID
	}
	for _, b.from = range in.resolve(f.Target, f.Pick, &partition, same, "") {
		b.node = in.nodeNamed(b.from)
		others := []string{""}
		if kind.link && f.Target == AllNodes {
			others = in.resolve(f.Other, f.Pick, &partition, same, "")
		} else if kind.link {
			others = in.resolve(f.Other, f.Pick, &partition, same, b.from)
		}
		for _, b.to = range others {
			if b.to != b.from && (kind.link || b.node != nil) && kind.strike(b) {
				b.record()
			}
		}
	}
	if b.from != "" {
		same = b.from
	}
	in.schedule(f.Then, same)
}

func (b blow) record() {
	b.result.Faults[b.Kind]++
	if !b.world.Tracing() {
		return
	}
	text := fmt.Sprintf("%s of %s", b.Kind, b.from)
	if b.to != "" {
		text += " to " + b.to
	}
	if b.For > 0 {
		text += fmt.Sprintf(" for %v", b.For)
	}
	if b.Amount != 0 {
		text += fmt.Sprintf(", amount %d", b.Amount)
	}
	b.world.Tracef("fault", "%s", text)
	b.draw()
}

// resolve names the hosts that a role stands for, leaving one out.
func (in *injector) resolve(role Role, pick int, p *replicas.PartitionState, same, except string) []string {
	var hosts []string
	switch role {
	case Client, AllClients:
		hosts = slices.Clone(in.clients.Hosts())
	case Same:
		hosts = []string{same}
	default:
		for _, n := range in.nodes {
			if in.hasRole(n, role, p) {
				hosts = append(hosts, n.Name())
			}
		}
	}
	hosts = slices.DeleteFunc(hosts, func(host string) bool { return host == except || host == "" })
	if role == AllNodes || role == AllClients || len(hosts) == 0 {
		return hosts
	}
	return hosts[pick%len(hosts):][:1]
}

func (in *injector) hasRole(n *node, role Role, p *replicas.PartitionState) bool {
	switch role {
	case AnyNode, AllNodes:
		return true
	case Controller:
		return n.id == in.controller
	case Leader:
		return n.id == p.Leader
	case Follower:
		return n.id != p.Leader && slices.Contains(p.ISR, n.id)
	case Outsider:
		return slices.Contains(p.Replicas, n.id) && !slices.Contains(p.ISR, n.id)
	default:
		return string(role) == n.Name()
	}
}

func (in *injector) nodeNamed(name string) *node {
	for _, n := range in.nodes {
		if n.Name() == name {
			return n
		}
	}
	return nil
}

// heal ends every fault, and starts every node that is down. Pauses and stalls
// run out by themselves.
func (in *injector) heal() {
	in.calm, in.healed = true, true
	in.world.Tracef("fault", "everything is healed")
	in.network.Heal()
	for _, n := range in.nodes {
		n.heal()
	}
}

// healInPart is heal for all but the neglected nodes and their links to other
// nodes. No cluster can know whom its clients cannot reach.
func (in *injector) healInPart() {
	in.calm = true
	in.world.Tracef("fault", "all but the neglected nodes are healed")
	in.network.HealWhere(func(from, to string) bool {
		a, b := in.nodeNamed(from), in.nodeNamed(to)
		return a == nil || b == nil || !a.neglected && !b.neglected
	})
	for _, n := range in.nodes {
		if in.network.AdmitClients(n.Name()); !n.neglected {
			n.heal()
		}
	}
}

func (n *node) heal() {
	n.RestoreDisk(time.Duration(n.run.plan.Hardware.Disk))
	n.Disk().SetCapacity(0)
	n.Disk().Fail(0, 0)
	n.diskFull, n.downTime = false, 0
	n.boot()
}

// mayFail decides whether the disk may fail this operation: a failed sync loses
// data, so the partition has to be able to spare the replica.
func (n *node) mayFail(isSync bool, path string) bool {
	if isSync && n.segmentsOnly && !strings.HasSuffix(path, ".log") {
		return false
	}
	if p, ok := partitionAt(path, n.run.replicas.LatestMetadata().Partitions); ok && isSync {
		if !n.run.replicas.MustSurvive(n.id, replicas.FailedSync, p) {
			return false
		}
		n.run.replicas.Damaged(n.id, replicas.FailedSync, p)
		n.run.clients.ExpectDamage()
	}
	n.diskFailed = true
	n.run.world.Tracef("fault", "an operation on %s of %s fails", path, n.Name())
	return true
}

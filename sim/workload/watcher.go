package workload

import (
	"math/rand/v2"

	"quipu/invariants"
	"quipu/sim/client"
)

// knobCling is how many failures it takes to part a watcher from a leader.
const knobCling = "cling"

func init() { register(kind{name: "watcher", draw: drawWatchers, work: watch}) }

func drawWatchers(r *rand.Rand, plan *Plan) {
	// An answer about offsets does not say which topic of that name it is about.
	topics := plan.lasting()
	for range oneOf(r, 0, 1, 1, 2) {
		plan.add(r, Client{Kind: "watcher", Topics: topics, PaceMs: oneOf(r, 100, 300), Knobs: map[string]int{knobCling: oneOf(r, 1, 3, 10)}})
	}
}

// watch asks for latest offsets. It never looks for a new leader while the old
// one answers, so a deposed one that goes on answering is found out. Once refused
// it asks the new leader at once, while that one's high watermark may still trail.
func watch(a *actor) {
	type grip struct {
		leader client.Leader
		left   int
	}
	grips := map[client.Partition]*grip{}
	for ; a.working(); a.rest() {
		for _, p := range a.partitions() {
			if g := grips[p]; g != nil {
				if a.askLatest(g.leader, p) {
					continue
				}
				if g.left--; g.left <= 0 {
					delete(grips, p)
				}
			}
			if a.Cluster.Refresh(p.Topic) != nil || a.Cluster.Leader(p).Address == "" {
				continue
			}
			if leader := a.Cluster.Leader(p); a.askLatest(leader, p) && grips[p] == nil {
				if chance(a.Rand(), 2) {
					leader.Epoch = -1
				}
				grips[p] = &grip{leader: leader, left: a.plan.Knobs[knobCling]}
			}
		}
	}
}

func (a *actor) askLatest(leader client.Leader, p client.Partition) (answered bool) {
	asked := a.Now()
	offset, err := a.Offsets.ListAt(leader, p, client.Latest)
	if err == nil && !a.run.plan.topic(p.Topic).Churned {
		log := a.run.logBook(p, leader.Topic)
		log.ends = append(log.ends, invariants.End{Span: invariants.Span{Call: asked, Return: a.Now()}, Reader: a.Name(), Offset: offset})
		a.count("latest_offsets")
	}
	return err == nil
}

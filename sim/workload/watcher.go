package workload

import (
	"math/rand/v2"

	"quipu/invariants/history"
	"quipu/sim/client"
)

// knobFailuresPerLeader is how many failures it takes to part a watcher from a leader.
const knobFailuresPerLeader = "cling"

func init() { register(kind{name: "watcher", generate: generateOffsetPollers, run: runOffsetPoller}) }

func generateOffsetPollers(r *rand.Rand, plan *Plan) {
	// An answer about offsets does not say which topic of that name it is about.
	topics := plan.permanentTopics()
	for range oneOf(r, 0, 1, 1, 2) {
		plan.addClient(r, Client{Kind: "watcher", Topics: topics, PaceMs: oneOf(r, 100, 300), Knobs: map[string]int{knobFailuresPerLeader: oneOf(r, 1, 3, 10)}})
	}
}

// runOffsetPoller asks for latest offsets. It never looks for a new leader while the old
// one answers, so a deposed one that goes on answering is found out. Once refused
// it asks the new leader at once, while that one's high watermark may still trail.
func runOffsetPoller(a *process) {
	type grip struct {
		leader client.Leader
		left   int
	}
	grips := map[client.Partition]*grip{}
	for ; a.working(); a.pause() {
		for _, p := range a.partitions() {
			if g := grips[p]; g != nil {
				if a.recordLatestOffset(g.leader, p) {
					continue
				}
				if g.left--; g.left <= 0 {
					delete(grips, p)
				}
			}
			if a.Metadata.Refresh(p.Topic) != nil || a.Metadata.Leader(p).Address == "" {
				continue
			}
			if leader := a.Metadata.Leader(p); a.recordLatestOffset(leader, p) && grips[p] == nil {
				if chance(a.Rand(), 2) {
					leader.Epoch = -1
				}
				grips[p] = &grip{leader: leader, left: a.plan.Knobs[knobFailuresPerLeader]}
			}
		}
	}
}

func (a *process) recordLatestOffset(leader client.Leader, p client.Partition) (answered bool) {
	asked := a.Now()
	offset, err := a.Offsets.ListAt(leader, p, client.Latest)
	if err == nil && !a.run.plan.topic(p.Topic).Recreated {
		log := a.run.logHistory(p, leader.TopicID)
		log.latestOffsets = append(log.latestOffsets, history.LatestOffset{Span: history.Span{Call: asked, Return: a.Now()}, Reader: a.Name(), Offset: offset})
		a.count("latest_offsets")
	}
	return err == nil
}

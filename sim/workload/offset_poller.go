package workload

import (
	"math/rand/v2"

	"quipu/invariants/history"
	"quipu/sim/client"
)

// knobFailuresPerLeader is how many requests to a leader must fail before the poller stops asking it.
const knobFailuresPerLeader = "cling"

func generateOffsetPollers(r *rand.Rand, plan *Plan) {
	// ListOffsets names no topic id, so it could not be checked on a recreated topic.
	topics := plan.permanentTopics()
	for range oneOf(r, 0, 1, 1, 2) {
		plan.addClient(r, Client{Kind: kindOffsetPoller, Topics: topics, PaceMs: oneOf(r, 100, 300), Knobs: map[string]int{knobFailuresPerLeader: oneOf(r, 1, 3, 10)}})
	}
}

// runOffsetPoller asks for latest offsets, and seeks out the two brokers most likely to give a stale one.
// It never looks for a new leader while the old one answers, so a deposed leader that goes on answering
// is caught. After a failure it asks the new leader at once, whose high watermark may still be behind.
func runOffsetPoller(proc *process) {
	type knownLeader struct {
		leader       client.Leader
		failuresLeft int
	}
	leaders := map[client.Partition]*knownLeader{}
	for ; proc.working(); proc.pause() {
		for _, p := range proc.partitions() {
			if known := leaders[p]; known != nil {
				if proc.recordLatestOffset(known.leader, p) {
					continue
				}
				if known.failuresLeft--; known.failuresLeft <= 0 {
					delete(leaders, p)
				}
			}
			if proc.Metadata.Refresh(p.Topic) != nil || proc.Metadata.Leader(p).Address == "" {
				continue
			}
			if leader := proc.Metadata.Leader(p); proc.recordLatestOffset(leader, p) && leaders[p] == nil {
				if chance(proc.Rand(), 2) {
					leader.Epoch = -1
				}
				leaders[p] = &knownLeader{leader: leader, failuresLeft: proc.plan.Knobs[knobFailuresPerLeader]}
			}
		}
	}
}

func (proc *process) recordLatestOffset(leader client.Leader, p client.Partition) (answered bool) {
	asked := proc.Now()
	offset, err := proc.Offsets.ListAt(leader, p, client.Latest)
	if err == nil && !proc.run.plan.topic(p.Topic).Recreated {
		log := proc.run.logHistory(p, leader.TopicID)
		log.latestOffsets = append(log.latestOffsets, history.LatestOffset{Span: history.Span{Call: asked, Return: proc.Now()}, Reader: proc.Name(), Offset: offset})
		proc.count("latest_offsets")
	}
	return err == nil
}

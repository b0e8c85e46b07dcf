package invariants

// followMinimum notes a move that lowers min.insync.replicas, and so the promise.
// The cluster cannot know of a power cut before the node is back, so the replicas
// that it keeps may be those that have just lost data.
func (p *watchedPartition) followMinimum(state PartitionState) {
	if state.MinISR >= p.MinISR {
		return
	}
	lost := 0
	for _, node := range state.Replicas {
		if held := p.copies[node]; held != nil && held.lost {
			lost++
		}
	}
	p.overdrawn = p.overdrawn || lost >= state.MinISR
}

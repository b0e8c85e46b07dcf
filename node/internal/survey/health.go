package survey

import "quipu/core/api/monitor"

// Health counts partitions, and those of them that are in each kind of trouble.
type Health struct{ Partitions, Offline, UnderMinISR, UnderReplicated, Reassigning int }

// Count adds a topic's partitions.
func (h *Health) Count(topic *monitor.Topic) {
	count := func(counter *int, holds bool) {
		if holds {
			*counter++
		}
	}
	h.Partitions += len(topic.Partitions)
	for _, p := range topic.Partitions {
		count(&h.Offline, p.Offline())
		count(&h.UnderMinISR, p.UnderMinISR())
		count(&h.UnderReplicated, p.UnderReplicated())
		count(&h.Reassigning, p.Reassignment != nil)
	}
}

// Health counts all the cluster's partitions.
func (s *Survey) Health() (h Health) {
	for i := range s.Topics {
		h.Count(&s.Topics[i])
	}
	return h
}

package replica

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/ids"
	"quipu/core/storage/producerstate"
)

// ProducerState is what this node's replica of a partition knows of its producers, whether it
// leads or follows. It is for reading, in this turn of the loop. The error is a refusal.
func (s *Manager) ProducerState(p ids.Partition) (*producerstate.State, error) {
	if r := s.replicas[p]; r != nil && r.usable() {
		return r.log.ProducerState(), nil
	}
	return nil, kerr.NotLeaderForPartition
}

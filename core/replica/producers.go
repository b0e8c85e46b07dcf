package replica

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/ids"
	"quipu/core/producers"
)

// Producers is what this node's replica of a partition knows of its producers, whether it
// leads or follows. It is for reading, in this turn of the loop. The error is a refusal.
func (s *Set) Producers(p ids.Partition) (*producers.State, error) {
	if r := s.replicas[p]; r != nil && r.usable() {
		return r.log.Producers(), nil
	}
	return nil, kerr.NotLeaderForPartition
}

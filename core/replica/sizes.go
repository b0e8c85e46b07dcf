package replica

import "quipu/core/ids"

// Size is the bytes in the files of this node's replica of a partition. A log that
// is being recovered, or has failed, counts as empty.
func (s *Set) Size(p ids.Partition) (bytes int64, held bool) {
	r := s.replicas[p]
	if r != nil && r.usable() {
		bytes = r.log.Size()
	}
	return bytes, r != nil
}

// Space is the size of the node's disk, and an estimate of how much of it is free.
func (s *Set) Space() (free, total int64) { return s.Store.Space() }

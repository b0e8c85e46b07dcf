package replica

import "quipu/core/base/ids"

// LogSize is the bytes in the files of this node's replica of a partition. A log that
// is being recovered, or has failed, counts as empty.
func (s *Manager) LogSize(p ids.Partition) (bytes int64, held bool) {
	r := s.replicas[p]
	if r != nil && r.usable() {
		bytes = r.log.Size()
	}
	return bytes, r != nil
}

// DiskSpace is the size of the node's disk, and an estimate of how much of it is free.
func (s *Manager) DiskSpace() (free, total int64) { return s.Logs.DiskSpace() }

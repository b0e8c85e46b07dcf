package log

// DiskUsage is how full the disk is.
type DiskUsage struct {
	Free  int64 `cbor:"1,keyasint,omitempty"`
	Total int64 `cbor:"2,keyasint,omitempty"`
	// Full says that only the reserve is left, so writes are refused.
	Full bool `cbor:"3,keyasint,omitempty"`
}

// DiskUsage gives the estimate by which writes are admitted, and has the disk
// measured again for the next call. So it answers even when the disk hangs.
func (s *Manager) DiskUsage() DiskUsage {
	s.space.measureSoon()
	return DiskUsage{Free: max(s.space.free-s.space.spent, 0), Total: s.space.total, Full: s.space.full()}
}

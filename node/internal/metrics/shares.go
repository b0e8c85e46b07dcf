package metrics

import "quipu/core/api/monitor"

// writeShares writes what share groups do in the partitions that this node leads.
func (p *exposition) writeShares(r *monitor.Report) {
	s := &r.Shares
	p.gauge("share_sessions", "Share sessions on this node.", float64(r.ShareSessions))
	p.gauge("share_partitions", "Pairs of a share group and a partition that this node runs.", float64(s.Partitions))
	p.gauge("share_partitions_paused", "Those of them that are read no further, because too many records wait.", float64(s.Paused))
	p.gauge("share_records_in_flight", "Records that members of share groups hold.", float64(s.InFlight))
	p.gauge("share_records_waiting", "Records that wait for their time, their backoff, their key or their dead letter.", float64(s.Waiting))
	p.gauge("share_dead_letters_waiting", "Those of them whose dead letter is yet to be written. The node's log says why it stays above 0.", float64(s.WaitingLetters))
	p.counter("share_deliveries_total", "Records delivered to members of share groups, repeats included.", float64(s.Delivered))
	p.counter("share_accepted_total", "Deliveries that were accepted.", float64(s.Accepted))
	p.counter("share_released_total", "Deliveries that were released.", float64(s.Released))
	p.counter("share_rejected_total", "Deliveries that were rejected.", float64(s.Rejected))
	p.counter("share_expired_total", "Deliveries whose lock expired.", float64(s.Expired))
	p.counter("share_abandoned_total", "Deliveries that ended with their member's session.", float64(s.Abandoned))
	p.counter("share_renewed_total", "Locks on records that were renewed.", float64(s.Renewed))
	p.counter("share_dead_letters_total", "Dead letters written for share groups.", float64(s.DeadLetters))
	p.counter("share_dropped_total", "Records given up without a dead letter: the group wants none, or they were in its own dead-letter topic.", float64(s.Dropped))
	p.counter("share_removed_total", "Offsets that retention or compaction removed before a share group had settled them.", float64(s.Removed))
}

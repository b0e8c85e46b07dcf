package txn

import "time"

// OpenTransactions counts the transactions that this node coordinates and that have begun
// but not yet ended, markers included, and gives the age of the oldest.
func (c *Coordinator) OpenTransactions() (count int, oldest time.Duration) {
	shards, _ := c.shards.LoadedShards() // one that is still loading has nothing to tell
	now := c.Replicas.Env.Clock.Wall()
	for _, s := range shards {
		for _, e := range s.entries { // neither a count nor a maximum depends on the order
			if st := &e.committed; st.State == ongoing || st.State.isPrepared() {
				count++
				if st.StartTimestamp >= 0 {
					oldest = max(oldest, time.Duration(now-st.StartTimestamp)*time.Millisecond)
				}
			}
		}
	}
	return count, oldest
}

package txn

import "time"

// Open counts the transactions that this node coordinates and that have begun
// but not yet ended, markers included, and gives the age of the oldest.
func (c *Coordinator) Open() (count int, oldest time.Duration) {
	shards, _ := c.shards.All() // one that is still loading has nothing to tell
	now := c.Replicas.Env.Clock.Wall()
	for _, s := range shards {
		for _, e := range s.entries { // neither a count nor a maximum depends on the order
			if st := &e.status; st.Phase == ongoing || st.Phase.ending() {
				count++
				if st.Began >= 0 {
					oldest = max(oldest, time.Duration(now-st.Began)*time.Millisecond)
				}
			}
		}
	}
	return count, oldest
}

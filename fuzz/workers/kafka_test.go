//go:build interop

package workers

import (
	"testing"
	"time"

	"quipu/fuzz/harness"
)

func TestOnApacheKafka(t *testing.T) {
	// One cluster serves all the stories, since it takes long to start.
	cluster := harness.StartKafka(t, 3, append(settings, "transaction.abort.timed.out.transaction.cleanup.interval.ms=1000")...)
	const session = 4 * time.Second
	t.Run("Calm", func(t *testing.T) {
		for _, s := range calmStories {
			s.tell(t, session, func(t *testing.T) *harness.Cluster { t.Parallel(); return cluster.For(t) })
		}
	})
	for _, s := range roughStories {
		s.tell(t, session, func(t *testing.T) *harness.Cluster { return cluster.For(t) })
	}
}

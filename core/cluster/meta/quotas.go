package meta

import (
	"time"

	"quipu/core/cluster/image"
)

// AlterClientQuota sets and removes quotas of one entity, all or none.
func (m *Manager) AlterClientQuota(change *image.AlterClientQuota, timeout time.Duration, done func(error)) {
	m.submit(&image.Record{AlterClientQuota: change}, timeout, done)
}

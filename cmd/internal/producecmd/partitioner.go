package producecmd

import "github.com/twmb/franz-go/pkg/kgo"

// anyPartition is the partition of a record that names none.
const anyPartition = -1

// partitioner sends a record to the partition that it names, and leaves the others to
// franz-go's default, which hashes keys as Kafka's Java client does.
type partitioner struct{}

func (partitioner) ForTopic(topic string) kgo.TopicPartitioner {
	const stickyBytes = 64 << 10
	return topicPartitioner{kgo.UniformBytesPartitioner(stickyBytes, true, true, nil).ForTopic(topic).(kgo.TopicBackupPartitioner)}
}

type topicPartitioner struct{ kgo.TopicBackupPartitioner }

func (p topicPartitioner) RequiresConsistency(r *kgo.Record) bool {
	return r.Partition != anyPartition || p.TopicBackupPartitioner.RequiresConsistency(r)
}

func (p topicPartitioner) PartitionByBackup(r *kgo.Record, n int, backups kgo.TopicBackupIter) int {
	if r.Partition != anyPartition {
		return int(r.Partition)
	}
	return p.TopicBackupPartitioner.PartitionByBackup(r, n, backups)
}

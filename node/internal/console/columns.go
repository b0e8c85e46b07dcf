package console

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"quipu/core/api/monitor"
	"quipu/core/base/ids"
	"quipu/core/coordinator/group"
	"quipu/core/coordinator/share"
)

// Each list here is in the order of the cells in its table's template. What is unknown sorts as the least.

func (req *pageRequest) nodeColumns() []column[nodeRow] {
	status := func(id, title string, value func(*monitor.Status) int64) column[nodeRow] {
		return amountColumn(id, title, func(r nodeRow) int64 {
			if r.Status == nil {
				return -1
			}
			return value(r.Status)
		})
	}
	return []column[nodeRow]{
		amountColumn("node", "Node", func(r nodeRow) ids.Node { return r.ID }).fromLeast().alignedLeft(),
		textColumn("state", "State", func(r nodeRow) string { return r.Badge.Text }),
		textColumn("address", "Address", func(r nodeRow) string { return r.ClientAddress }),
		textColumn("rack", "Rack", func(r nodeRow) string { return r.Rack }),
		textColumn("role", "Role", func(r nodeRow) string {
			if r.ID == req.Controller {
				return "1"
			} else if r.Status != nil && r.Status.Voting {
				return "2"
			}
			return "3"
		}),
		status("uptime", "Up for", func(s *monitor.Status) int64 { return int64(s.Uptime / time.Second) }),
		status("leads", "Leads", func(s *monitor.Status) int64 { return int64(s.Leading) }),
		status("replicas", "Replicas", func(s *monitor.Status) int64 { return int64(s.Replicas) }),
		status("logs", "Logs", func(s *monitor.Status) int64 { return s.Bytes }),
		status("disk", "Disk", func(s *monitor.Status) int64 { return s.Disk.Free }).fromLeast().alignedLeft(),
	}
}

// topicColumns has no size for a caller who may not see it: the order would give it away.
func (req *pageRequest) topicColumns() []column[topicRow] {
	columns := []column[topicRow]{
		textColumn("name", "Topic", func(r topicRow) string { return r.Name }),
		amountColumn("state", "State", func(r topicRow) partitionProblem { return r.worst.problem }).alignedLeft(),
		amountColumn("partitions", "Partitions", func(r topicRow) int { return len(r.Partitions) }),
		amountColumn("replicas", "Replicas", func(r topicRow) int { return r.Partitions[0].ReplicationFactor() }),
		amountColumn("offsets", "Offsets", func(r topicRow) int64 { return r.Offsets.N }),
	}
	if req.SeesCluster() {
		columns = append(columns, amountColumn("size", "Size of one copy", func(r topicRow) int64 { return r.Bytes.N }))
	}
	return columns
}

func partitionColumns() []column[partitionRow] {
	return []column[partitionRow]{
		amountColumn("partition", "Partition", func(r partitionRow) int { return r.Index }).fromLeast().alignedLeft(),
		amountColumn("epoch", "Epoch", func(r partitionRow) ids.LeaderEpoch { return r.LeaderEpoch }),
		amountColumn("start", "Start", func(r partitionRow) ids.Offset { return r.LeaderStatus.Bounds.LogStartOffset }),
		amountColumn("end", "High watermark", func(r partitionRow) ids.Offset { return r.LeaderStatus.Bounds.HighWatermark }),
		amountColumn("leader", "Replicas, and where each log ends", func(r partitionRow) ids.Node { return r.Leader }).fromLeast().alignedLeft(),
	}
}

func groupColumns() []column[groupRow] {
	return []column[groupRow]{
		textColumn("name", "Group", func(r groupRow) string { return r.ID }),
		textColumn("state", "State", func(r groupRow) string { return r.State }),
		amountColumn("lag", "Lag", func(r groupRow) int64 { return r.Behind.N }),
		amountColumn("seconds", "Lag in seconds", func(r groupRow) int64 { return r.TimeLag.N }),
		{title: "Over time"},
		amountColumn("members", "Members", func(r groupRow) int { return r.Size }),
		textColumn("topics", "Topics", func(r groupRow) string {
			if len(r.Progress) == 0 {
				return ""
			}
			return r.Progress[0].Topic
		}),
	}
}

func progressColumns(isShare bool) []column[progressRow] {
	topic := textColumn("topic", "Topic", func(r progressRow) string { return r.Topic })
	partition := amountColumn("partition", "Partition", func(r progressRow) int32 { return r.Partition.Index }).fromLeast()
	lag, seconds := func(r progressRow) int64 { return r.Lag }, func(r progressRow) time.Duration { return r.TimeLag }
	committed := func(r progressRow) ids.Offset { return r.Committed }
	if !isShare {
		return []column[progressRow]{
			topic, partition, amountColumn("lag", "Lag", lag), {}, amountColumn("seconds", "Lag in seconds", seconds),
			amountColumn("committed", "Committed", committed),
			amountColumn("when", "When", func(r progressRow) int64 { return r.Time }),
			amountColumn("end", "High watermark", func(r progressRow) ids.Offset { return r.End }),
			textColumn("client", "Client", func(r progressRow) string { return cmp.Or(r.Owner, &group.Member{}).Client.ID }),
		}
	}
	status := func(id, title string, value func(*share.Status) int64) column[progressRow] {
		return amountColumn(id, title, func(r progressRow) int64 { return value(cmp.Or(r.Status, &share.Status{})) })
	}
	return []column[progressRow]{
		topic, partition, amountColumn("lag", "Backlog", lag), amountColumn("seconds", "Age of the oldest", seconds), amountColumn("start", "Start offset", committed),
		status("in-flight", "In flight", func(s *share.Status) int64 { return int64(s.InFlight) }),
		status("delayed", "Delayed", func(s *share.Status) int64 { return int64(s.Delayed) }),
		status("backoff", "In backoff", func(s *share.Status) int64 { return int64(s.BackingOff) }),
		status("key", "Behind a key", func(s *share.Status) int64 { return int64(s.BehindKey) }),
		status("letters", "Letters to write", func(s *share.Status) int64 { return int64(s.Letters) }),
	}
}

func memberColumns() []column[group.Member] {
	return []column[group.Member]{
		textColumn("client", "Client", func(m group.Member) string { return m.Client.ID }),
		textColumn("host", "Host", func(m group.Member) string { return m.Client.Host }),
		textColumn("member", "Member", func(m group.Member) string { return m.ID }),
		amountColumn("partitions", "Partitions", func(m group.Member) int { return len(slices.Concat(slices.Collect(maps.Values(m.Assigned))...)) }).alignedLeft(),
	}
}

func letterTopicColumns() []column[*letterCount] {
	return []column[*letterCount]{
		textColumn("name", "Topic", func(c *letterCount) string { return c.Name }),
		amountColumn("waiting", "Waiting", func(c *letterCount) int64 { return c.Waiting + c.Unread }),
		amountColumn("replayed", "Replayed", func(c *letterCount) int64 { return c.replayed }),
		{},
	}
}

// recordColumns sort only the records of one page. Those of a search are from several partitions.
func recordColumns(searched bool) (columns []column[recordRow]) {
	offset := amountColumn("offset", "Offset", func(r recordRow) ids.Offset { return r.Offset })
	if searched {
		columns = append(columns, amountColumn("partition", "Partition", func(r recordRow) int32 { return r.Partition }).fromLeast())
	}
	return append(columns, offset,
		amountColumn("time", "Time (UTC)", func(r recordRow) int64 { return r.Timestamp }).alignedLeft(),
		textColumn("key", "Key", func(r recordRow) string { return r.Key.shown() }),
		textColumn("value", "Value and headers", func(r recordRow) string { return r.Value.shown() }),
	)
}

func letterColumns() []column[recordRow] {
	columns := recordColumns(false)
	columns[0] = column[recordRow]{id: "letter", title: "Letter", compare: func(a, b recordRow) int {
		return cmp.Or(strings.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Offset, b.Offset))
	}}
	columns[len(columns)-1].title = "Value, and why it failed"
	return columns
}

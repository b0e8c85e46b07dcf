package metrics

import (
	"bytes"
	"context"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/api/monitor"
	"quipu/core/base/ids"
	"quipu/core/protocol/auth"
	"quipu/core/protocol/wire"
	"quipu/node/internal/survey"
)

// maxTopics is how many get series of their own.
const maxTopics = 10_000

// Write adds a scrape to out. It leaves out the topics and groups that the caller may not describe.
func Write(ctx context.Context, out *bytes.Buffer, surveyor *survey.Surveyor, caller *auth.Caller, clientLimit int) error {
	report, err := survey.Read(ctx, surveyor, (*monitor.Monitor).Report)
	if err != nil {
		return err
	}
	s, err := survey.Begin(ctx, surveyor)
	if err != nil {
		return err
	}
	p := &exposition{Buffer: out}
	p.writeNode(s, &report)
	p.writeCluster(s)
	p.writeReplicas(&report)
	p.writeTraffic(&report)
	p.writeShares(&report)
	p.writeQuotas(&report, caller)
	p.writeFollowerReads(&report)
	p.gauge("connections_limit", "Most connections that the client port takes, by max.connections and the limit on open files.", float64(clientLimit))
	p.writeRequests(&report.Clients)
	allTopics, allGroups := p.writeTopics(s, &report, caller), p.writeGroups(s, caller)
	p.gauge("scrape_complete", "0 if a topic or a lag is missing from this scrape: there are too many, or a node did not answer.", boolValue(allTopics && allGroups))
	p.writeProcess()
	return nil
}

func boolValue(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

func (p *exposition) writeNode(s *survey.Survey, r *monitor.Report) {
	version := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Path == "quipu" && info.Main.Version != "" {
		version = info.Main.Version
	}
	p.beginFamily("gauge", "node_info", "Always 1. The labels say who this is.")
	p.sample("", 1, "cluster", s.Cluster, "node", strconv.Itoa(int(s.Self)), "version", version)
	p.gauge("uptime_seconds", "Time since this node registered.", r.Uptime.Seconds())
	p.gauge("controller", "1 if this node is the controller.", boolValue(s.Controller == s.Self))
	p.gauge("voter", "1 if this node has a vote.", boolValue(r.Voting))
	p.gauge("disk_size_bytes", "Size of the file system that holds the data.", float64(r.Disk.Total))
	p.gauge("disk_free_bytes", "Room on it, as last measured.", float64(r.Disk.Free))
	p.gauge("disk_full", "1 while writes are refused for lack of room.", boolValue(r.Disk.Full))
	p.gauge("log_bytes", "Size of this node's logs.", float64(r.Bytes))
	p.gauge("group_memory_bytes", "Memory counted for the groups that this node coordinates.", float64(r.GroupBytes))
	p.gauge("group_memory_limit_bytes", "The setting group.coordinator.max.bytes. Large requests are refused from 75% of it.", float64(r.GroupBytesLimit))
	p.gauge("open_transactions", "Transactions that this node coordinates, and that have not ended.", float64(r.OpenTransactions))
	p.gauge("oldest_open_transaction_seconds", "Age of the oldest of them.", r.OldestTransaction.Seconds())
}

func (p *exposition) writeCluster(s *survey.Survey) {
	if s.LostController() { // nobody fences a node that fails, so find out which of them answer
		s.AskAll(monitor.Query{})
	}
	health := s.Health()
	p.gauge("controller_known", "1 if this node knows a controller. With 0, what it says of the cluster may be out of date.", boolValue(!s.LostController()))
	p.gauge("metadata_age_seconds", "Time since this node heard from the controller or, as the controller, from a follower.", s.Age.Seconds())
	p.gauge("nodes", "Nodes in the cluster.", float64(len(s.Nodes)))
	p.gauge("nodes_up", "Nodes in the cluster that are neither fenced nor stopping. Without a controller, those of them that answer this node.", float64(s.NodesUp()))
	p.gauge("topics", "Topics in the cluster.", float64(len(s.Topics)))
	p.gauge("partitions", "Partitions in the cluster.", float64(health.Partitions))
	p.gauge("offline_partitions", "Partitions in the cluster that have no leader.", float64(health.Offline))
	p.gauge("under_min_isr_partitions", "Partitions in the cluster that have a leader, but refuse acks=all.", float64(health.UnderMinISR))
	p.gauge("under_replicated_partitions", "Partitions in the cluster that have a leader, but too few replicas in sync.", float64(health.UnderReplicated))
	p.gauge("moving_partitions", "Partitions in the cluster that are being reassigned.", float64(health.Reassigning))
}

func (p *exposition) writeReplicas(r *monitor.Report) {
	p.gauge("replicas", "Replicas on this node.", float64(r.Replicas))
	p.gauge("leading_replicas", "Replicas on this node that lead.", float64(r.Leading))
	p.gauge("failed_replicas", "Replicas on this node that are out of service.", float64(r.Failed))
	p.gauge("follower_lag_max", "Most offsets that a fetching follower lacks, in any partition led here.", float64(r.Ahead))
	p.gauge("unstable_offsets_max", "Most offsets that an open transaction hides, in any partition led here.", float64(r.Unstable))
	p.counter("isr_shrinks_total", "Replicas that left the ISR of a partition led here.", float64(r.ISRShrinks))
	p.counter("isr_expands_total", "Replicas that joined the ISR of a partition led here.", float64(r.ISRExpands))
	p.counter("elections_total", "Partitions that this node came to lead.", float64(r.Elections))
	p.counter("doubtful_elections_total", "Elections won here, and cuts made here, that may have lost acknowledged records.", float64(r.DoubtfulElections))
}

func (p *exposition) writeTraffic(r *monitor.Report) {
	p.counter("produced_records_total", "Records appended here as leader, internal topics included.", float64(r.Traffic.RecordsIn))
	p.counter("produced_bytes_total", "Their bytes, as stored.", float64(r.Traffic.BytesIn))
	p.counter("fetched_bytes_total", "Bytes of records sent to consumers.", float64(r.Traffic.BytesOut))
	p.beginFamily("counter", "produce_errors_total", "Produced batches that were answered with an error.")
	for _, code := range slices.Sorted(maps.Keys(r.ProduceErrors)) {
		p.sample("", float64(r.ProduceErrors[code]), "error", kerr.TypedErrorForCode(code).Message)
	}
}

func (p *exposition) writeRequests(clients *wire.Usage) {
	p.gauge("connections", "Open connections at the client port.", float64(clients.Connections))
	p.beginFamily("gauge", "listener_connections", "Open connections at each named listener.")
	for _, l := range clients.Listeners {
		p.sample("", float64(l.Connections), "listener", l.Name)
	}
	p.beginFamily("histogram", "request_duration_seconds", "Time from taking up a request to queueing its reply, waits included.")
	for _, api := range clients.APIs {
		name, count := api.Key.Name(), 0.0
		for i, n := range api.Counts {
			bound := "+Inf"
			if i < len(wire.LatencyBuckets) {
				bound = formatValue(wire.LatencyBuckets[i].Seconds())
			}
			count += float64(n)
			p.sample("_bucket", count, "api", name, "le", bound)
		}
		p.sample("_sum", float64(api.Micros)/1e6, "api", name)
		p.sample("_count", count, "api", name)
	}
}

func (p *exposition) writeTopics(s *survey.Survey, r *monitor.Report, caller *auth.Caller) (all bool) {
	var shown []ids.Topic
	for _, topic := range s.Topics {
		if _, here := r.Topics[topic.ID]; here && caller.May(auth.Describe, auth.Topic(topic.Name)) {
			shown = append(shown, topic.ID)
		}
	}
	family := func(kind, name, help string, value func(monitor.TopicReport) int64) {
		p.beginFamily(kind, name, help)
		for _, id := range shown[:min(len(shown), maxTopics)] {
			p.sample("", float64(value(r.Topics[id])), "topic", s.TopicByID(id).Name)
		}
	}
	family("counter", "topic_produced_records_total", "Records appended to a topic here as leader.", func(t monitor.TopicReport) int64 { return t.RecordsIn })
	family("counter", "topic_produced_bytes_total", "Their bytes, as stored.", func(t monitor.TopicReport) int64 { return t.BytesIn })
	family("counter", "topic_fetched_bytes_total", "Bytes of a topic's records sent to consumers.", func(t monitor.TopicReport) int64 { return t.BytesOut })
	family("gauge", "topic_log_bytes", "Size of a topic's logs on this node.", func(t monitor.TopicReport) int64 { return t.Bytes })
	return len(shown) <= maxTopics
}

func (p *exposition) writeProcess() {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only on bad arguments
	p.counter("cpu_seconds_total", "Processor time that the process has used.", time.Duration(usage.Utime.Nano()+usage.Stime.Nano()).Seconds())
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	p.gauge("memory_bytes", "Memory that Go's runtime holds.", float64(memory.Sys-memory.HeapReleased))
	p.gauge("goroutines", "Goroutines in the process.", float64(runtime.NumGoroutine()))
}

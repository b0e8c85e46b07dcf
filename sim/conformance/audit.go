package conformance

import (
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/api/monitor"
	"quipu/core/base/ids"
	"quipu/core/protocol/wire"
	"quipu/invariants/errorcodes"
	"quipu/sim/operator"
	"quipu/sim/world"
)

// auditedSubjects end with [tester.concludeAudit]. Their clients all use [tester.dial], and their nodes one port.
var auditedSubjects = []string{"log", "compaction", "topics", "configs", "acls", "connections", "queues", "share-members", "groups", "disk", "settings"}

// deletedTopicsDelay is how long a group keeps its offsets in a deleted topic, so that many deletions share one pass.
const deletedTopicsDelay = time.Second

// audit is all that the client has done and the nodes have logged, to hold the nodes' own account of it against.
type audit struct {
	nodes   map[int32]*nodeAudit
	sockets []*world.Conn
	lines   []logLine
	causes  map[cause]bool
	// due counts the lines that the answers so far call for.
	due map[string]int
	// topics are the ids of all that any node has had.
	topics map[ids.Topic]bool
}

// nodeAudit is about one process.
type nodeAudit struct {
	requests, answers map[kmsg.Key]int64
	produceErrors     map[int16]int64
	// unacknowledged counts the batches that were sent with acks=0.
	unacknowledged, fetchedBytes int64
	// appended are the batches that it has taken for [logTopic].
	appended []*batch
}

func (t *tester) startAudit() {
	t.audit = audit{nodes: map[int32]*nodeAudit{}, causes: map[cause]bool{}, due: map[string]int{}, topics: map[ids.Topic]bool{}}
	t.World().OnLog(func(machine *world.Machine, r slog.Record) {
		t.audit.lines = append(t.audit.lines, logLine{machine.Name(), r.Message, r.Level})
	})
}

func (a *audit) nodeStarts(node int32) {
	a.causes[downtime] = a.causes[downtime] || a.nodes[node] != nil
	a.nodes[node] = &nodeAudit{requests: map[kmsg.Key]int64{}, answers: map[kmsg.Key]int64{}, produceErrors: map[int16]int64{}}
}

func (a *audit) requested(node int32, request kmsg.Request) {
	a.nodes[node].requests[kmsg.Key(request.Key())]++
	if produce, is := request.(*kmsg.ProduceRequest); is && produce.Acks == 0 {
		for _, topic := range produce.Topics {
			a.nodes[node].unacknowledged += int64(len(topic.Partitions))
		}
	}
}

func (a *audit) answered(node int32, request kmsg.Request, response kmsg.Response) {
	n, codes := a.nodes[node], errorcodes.All(response)
	n.answers[kmsg.Key(request.Key())]++
	switch response := response.(type) {
	case *kmsg.ProduceResponse:
		for _, code := range codes {
			n.produceErrors[code]++
		}
	case *kmsg.FetchResponse:
		for _, topic := range response.Topics {
			for _, p := range topic.Partitions {
				n.fetchedBytes += int64(len(p.RecordBatches))
			}
		}
	case *kmsg.ShareFetchResponse:
		for _, topic := range response.Topics {
			for _, p := range topic.Partitions {
				n.fetchedBytes += int64(len(p.Records))
			}
		}
	case *kmsg.DeleteTopicsResponse:
		for _, topic := range response.Topics {
			a.topics[topic.TopicID] = topic.ErrorCode == 0 && topic.TopicID != [16]byte{} || a.topics[topic.TopicID]
		}
	}
	a.noteLinesDue(request, codes)
}

func (t *tester) metrics(node int32) monitor.Report { return t.node(node).Broker().Monitor().Report() }

// query asks a node as the console of any node does.
func (t *tester) query(node int32, q monitor.Query) *monitor.Result {
	result := t.tryQuery(node, q)
	if result.Failure != "" {
		t.fail(PromiseTold, "the console asks node %d for %+v, and is told: %s", node, q, result.Failure)
	}
	return result
}

func (t *tester) tryQuery(node int32, q monitor.Query) (result *monitor.Result) {
	asker := t.node(oneOf(t, t.running()...))
	asker.Do(func() { asker.Broker().Monitor().Query(ids.Node(node), q, func(r *monitor.Result) { result = r }) })
	t.await("the console has no answer", Prompt, func() bool { return result != nil })
	return result
}

// concludeAudit judges the metrics and the log. Then it may delete every topic and close every connection, of which nothing must be left.
func (t *tester) concludeAudit() {
	t.Sleep(Prompt / 5)
	for _, node := range t.running() {
		t.checkTraffic(node)
	}
	if t.chance(2) {
		t.checkNothingIsLeft()
	}
	for _, node := range t.running() {
		t.checkRequestMetrics(node)
	}
	t.checkLog()
}

func (t *tester) checkTraffic(node int32) {
	var records, bytes int64
	for _, b := range t.audit.nodes[node].appended {
		records, bytes = records+b.next-b.base, bytes+int64(len(b.stored))
	}
	if topic := t.image().Topic(logTopic); topic != nil {
		if got := t.metrics(node).Topics[topic.ID]; got.RecordsIn != records || got.BytesIn != bytes {
			t.fail(PromiseTold, "node %d counts %d records of %d bytes as produced, and has taken %d of %d", node, got.RecordsIn, got.BytesIn, records, bytes)
		}
	}
}

func (t *tester) checkRequestMetrics(node int32) {
	got, n := t.metrics(node), t.audit.nodes[node]
	if got.Traffic.BytesOut != n.fetchedBytes {
		t.fail(PromiseTold, "node %d counts %d bytes as fetched, and has sent %d", node, got.Traffic.BytesOut, n.fetchedBytes)
	}
	unseen := int64(0)
	for _, code := range slices.Sorted(maps.Keys(got.ProduceErrors)) {
		unseen += got.ProduceErrors[code] - n.produceErrors[code]
	}
	for code, count := range n.produceErrors {
		if got.ProduceErrors[code] < count && code != kerr.TopicAuthorizationFailed.Code && code != kerr.TransactionalIDAuthorizationFailed.Code {
			unseen = n.unacknowledged + 1
		}
	}
	if unseen > n.unacknowledged {
		t.fail(PromiseTold, "node %d counts the errors %v of produced batches, and has given %v. It got %d batches with acks=0", node, got.ProduceErrors, n.produceErrors, n.unacknowledged)
	}
	counted := map[kmsg.Key]int64{}
	for _, api := range got.Clients.APIs {
		var least, most time.Duration
		for i, count := range api.Counts {
			bounds := slices.Concat([]time.Duration{time.Microsecond}, wire.LatencyBuckets[:], []time.Duration{time.Hour})
			counted[api.Key], least, most = counted[api.Key]+count, least+time.Duration(count)*(bounds[i]-time.Microsecond), most+time.Duration(count)*bounds[i+1]
		}
		if sum := time.Duration(api.Micros) * time.Microsecond; sum < least || sum > most {
			t.fail(PromiseTold, "node %d has taken %v for %s, which the histogram %v does not add up to", node, sum, api.Key.Name(), api.Counts)
		}
	}
	for _, api := range slices.Sorted(maps.Keys(n.requests)) {
		if counted[api] < n.answers[api] || counted[api] > n.requests[api] && api != kmsg.SASLAuthenticate && !t.audit.causes[unreadable] { // Bare tokens and raw frames count too.
			t.fail(PromiseTold, "node %d counts %d requests of %s, and has answered %d of %d", node, counted[api], api.Name(), n.answers[api], n.requests[api])
		}
	}
}

// remembered are the fields that outlast what they name, as TYPE.FIELD. Each has a bound in docs/limits.md, or is a buffer that is used again.
var remembered = map[string]bool{
	"State.DeletedTopicIDs": true, "State.ResultCaches": true, "Catalog.created": true, "Matcher.last": true, "Evidence.Caching": true, "Config.WriteCachingTopics": true,
	"outOfSyncTimers.since": true,
	"shard.entries":         true, // A transaction names its partitions until it ends.
	"cachingTopics.topics":  true, // The next checkpoint prunes them.
}

func (t *tester) checkNothingIsLeft() {
	if t.settings["delete.topic.enable"] != "false" {
		for _, topic := range slices.Clone(t.image().Topics()) {
			if !strings.HasPrefix(topic.Name, "__") {
				t.anyConn().mustSucceed(&kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: topic.ID}}})
			}
		}
	}
	t.closeConns()
	for _, socket := range t.audit.sockets {
		socket.Close()
	}
	t.settle()
	t.Sleep(deletedTopicsDelay + Prompt)
	node := oneOf(t, t.running()...)
	t.expectForgotten(node, "a deleted topic or a closed connection", func(v reflect.Value) bool {
		switch v.Type() {
		case reflect.TypeFor[ids.Topic]():
			var id ids.Topic
			for i := range id {
				id[i] = byte(v.Index(i).Uint())
			}
			return t.audit.topics[id]
		case reflect.TypeFor[wire.Call]():
			return true
		}
		return false
	})
	for _, name := range t.node(node).Disk().OpenPaths() {
		for id, deleted := range t.audit.topics {
			if deleted && strings.Contains(name, id.String()) {
				t.fail(PromiseForgets, "node %d still has %s open, whose topic is deleted", node, name)
			}
		}
	}
	t.conn(node).mustSucceed(&kmsg.ApiVersionsRequest{})
	if got := t.metrics(node); got.Clients.Connections != 1 || got.ShareSessions != 0 || got.Shares.Partitions != 0 && t.settings["delete.topic.enable"] != "false" {
		t.fail(PromiseTold, "node %d has one client, and counts %d, with %d share sessions and %d share-partitions", node, got.Clients.Connections, got.ShareSessions, got.Shares.Partitions)
	}
}

// expectForgotten requires that nothing in a node's memory leads to a value that is gone.
func (t *tester) expectForgotten(node int32, what string, gone func(reflect.Value) bool) {
	if path := operator.Search(t.node(node), gone, remembered); path != "" {
		t.fail(PromiseForgets, "node %d still has %s in its memory, at %s", node, what, path)
	}
}

// expectNamesForgotten is expectForgotten for the ids of groups and members.
func (t *tester) expectNamesForgotten(node int32, names ...string) {
	t.expectForgotten(node, "one of "+strings.Join(names, ", "), func(v reflect.Value) bool { return v.Kind() == reflect.String && slices.Contains(names, v.String()) })
}

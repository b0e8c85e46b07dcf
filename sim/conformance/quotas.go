package conformance

import (
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The keys of quotas, and how an entity's parts are spelled here.
const (
	produceRate, fetchRate, requestRate = "producer_byte_rate", "consumer_byte_rate", "request_percentage"
	absent, byDefault                   = "", "<default>"
)

// entity is a user and a client id. Either may be absent, or byDefault.
type entity [2]string

var entityTypes = [...]string{"user", "client-id"}

// quotaTest is a model of a cluster's quotas.
type quotaTest struct {
	*tester
	quotas map[entity]map[string]float64
	// userName is the client's.
	userName string
}

// testQuotas is about setting and describing quotas, which of them applies, and what it then lets a client do.
func testQuotas(t *tester) {
	q, own := &quotaTest{tester: t, quotas: map[entity]map[string]float64{}, userName: "ANONYMOUS"}, map[string]string{"queued.max.request.bytes": "1048576"}
	if t.chance(4) {
		t.user = credential{name: "admin", password: "first", mechanism: 1, iterations: minIterations}
		own["sasl.enabled.mechanisms"], q.userName = "SCRAM-SHA-256", t.user.name
	}
	t.startCluster(oneOf(t, 1, 1, 3), false, own)
	t.createTopic(logTopic, 1, t.running(), nil)
	t.takeSteps(12, step{4, q.alter}, step{2, q.alterWrongly}, step{3, q.describe}, step{1, q.describeWrongly})
	if t.chance(4) {
		t.restart()
		q.describe()
	}
	q.removeAll()
	oneOf(t, q.checkPrecedence, q.flood, q.flood, q.consume, q.consume, q.consume, q.floodRequests, q.fillMemory)()
}

func (e entity) parts() (parts []kmsg.AlterClientQuotasRequestEntryEntity) {
	for i, name := range e {
		if name == byDefault {
			parts = append(parts, kmsg.AlterClientQuotasRequestEntryEntity{Type: entityTypes[i]})
		} else if name != absent {
			parts = append(parts, kmsg.AlterClientQuotasRequestEntryEntity{Type: entityTypes[i], Name: &name})
		}
	}
	return parts
}

// drawEntity draws one that does not stand for this client, whose requests must stay prompt.
func (q *quotaTest) drawEntity() entity {
	name := func() string { return oneOf(q.tester, "a", "b b", "CN=c,O=%d") }
	other := oneOf(q.tester, absent, byDefault, name())
	return oneOf(q.tester, entity{name(), other}, entity{other, name()})
}

func (q *quotaTest) expectAlter(c *conn, validateOnly bool, err *kerr.Error, entries ...kmsg.AlterClientQuotasRequestEntry) {
	want := &kmsg.AlterClientQuotasResponse{}
	for _, entry := range entries {
		result := kmsg.AlterClientQuotasResponseEntry{ErrorCode: code(err)}
		for _, part := range entry.Entity {
			result.Entity = append(result.Entity, kmsg.AlterClientQuotasResponseEntryEntity{Type: part.Type, Name: part.Name})
		}
		want.Entries = append(want.Entries, result)
	}
	c.expect(&kmsg.AlterClientQuotasRequest{Version: q.version(kmsg.AlterClientQuotas), Entries: entries, ValidateOnly: validateOnly}, want)
}

// set changes the quotas of an entity, through a connection. A value of 0 removes one.
func (q *quotaTest) set(c *conn, e entity, values map[string]float64) {
	entry := kmsg.AlterClientQuotasRequestEntry{Entity: e.parts()}
	for _, key := range sortedKeys(values) {
		entry.Ops = append(entry.Ops, kmsg.AlterClientQuotasRequestEntryOp{Key: key, Value: values[key], Remove: values[key] == 0})
	}
	q.expectAlter(c, false, nil, entry)
	now := map[string]float64{}
	maps.Copy(now, q.quotas[e])
	maps.Copy(now, values)
	maps.DeleteFunc(now, func(_ string, value float64) bool { return value == 0 })
	if q.quotas[e] = now; len(now) == 0 {
		delete(q.quotas, e)
	}
}

func (q *quotaTest) removeAll() {
	for _, e := range slices.SortedFunc(maps.Keys(q.quotas), func(a, b entity) int { return slices.Compare(a[:], b[:]) }) {
		q.set(q.anyConn(), e, map[string]float64{produceRate: 0, fetchRate: 0, requestRate: 0})
	}
}

func (q *quotaTest) alter() {
	values := map[string]float64{}
	for _, key := range someOf(q.tester, produceRate, fetchRate, requestRate) {
		if values[key] = oneOf(q.tester, 0, 1, 1e6, 1<<62); key == requestRate {
			values[key] = oneOf(q.tester, 0, 0.25, 400)
		}
	}
	q.describeAt(q.conn(q.whileOneLags(func(c *conn) { q.set(c, q.drawEntity(), values) })))
}

// alterWrongly sends a change that must have no effect, not even in its valid parts.
func (q *quotaTest) alterWrongly() {
	type op = kmsg.AlterClientQuotasRequestEntryOp
	type part = kmsg.AlterClientQuotasRequestEntryEntity
	entry := kmsg.AlterClientQuotasRequestEntry{Entity: q.drawEntity().parts(), Ops: []op{{Key: fetchRate, Value: 77}}}
	switch q.Rand().IntN(5) {
	case 0:
		q.expectAlter(q.anyConn(), true, nil, entry)
	case 1:
		q.expectAlter(q.anyConn(), false, kerr.InvalidRequest, entry, entry)
	case 2:
		entry.Entity = oneOf(q.tester, nil, []part{{Type: "group"}}, []part{{Type: "user"}, {Type: "user", Name: new("a")}}, []part{{Type: "user"}, {Type: "ip"}},
			[]part{{Type: "client-id", Name: new("")}}, []part{{Type: "user", Name: new(strings.Repeat("n", 1025))}})
		q.expectAlter(q.anyConn(), q.chance(2), kerr.InvalidRequest, entry)
	default:
		entry.Ops = append(entry.Ops, oneOf(q.tester, op{Key: "speed", Value: 1}, op{Key: fetchRate, Remove: true}, op{Key: produceRate}, op{Key: produceRate, Value: 1.5},
			op{Key: produceRate, Value: 1e19}, op{Key: requestRate, Value: -1}, op{Key: requestRate, Value: math.NaN()}, op{Key: requestRate, Value: math.Inf(1)}))
		q.expectAlter(q.anyConn(), q.chance(2), kerr.InvalidRequest, entry)
	}
}

func (q *quotaTest) describe() { q.describeAt(q.anyConn()) }

func (q *quotaTest) describeAt(c *conn) {
	const anyName = "<any>"
	filter := q.drawEntity()
	request, want := &kmsg.DescribeClientQuotasRequest{Version: q.version(kmsg.DescribeClientQuotas), Strict: q.chance(3)}, &kmsg.DescribeClientQuotasResponse{}
	for i := range filter {
		component := kmsg.DescribeClientQuotasRequestComponent{EntityType: entityTypes[i], Match: new(filter[i])}
		switch filter[i] = oneOf(q.tester, filter[i], absent, anyName); filter[i] {
		case absent:
			continue
		case byDefault:
			component.MatchType, component.Match = kmsg.QuotasMatchTypeDefault, nil
		case anyName:
			component.MatchType, component.Match = kmsg.QuotasMatchTypeAny, nil
		}
		request.Components = append(request.Components, component)
	}
	matches := func(wanted, name string) bool {
		return wanted == name || wanted == absent && !request.Strict || wanted == anyName && name != absent
	}
	for e, values := range q.quotas { // The order of entries is not compared.
		if !matches(filter[0], e[0]) || !matches(filter[1], e[1]) {
			continue
		}
		var entry kmsg.DescribeClientQuotasResponseEntry
		for _, part := range e.parts() {
			entry.Entity = append(entry.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: part.Type, Name: part.Name})
		}
		for key, value := range values {
			entry.Values = append(entry.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: key, Value: value})
		}
		want.Entries = append(want.Entries, entry)
	}
	c.expect(request, want)
}

func (q *quotaTest) describeWrongly() {
	type component = kmsg.DescribeClientQuotasRequestComponent
	const anyName = kmsg.QuotasMatchTypeAny
	users, ips := component{EntityType: "user", MatchType: anyName}, component{EntityType: "ip", MatchType: anyName}
	expect := func(err *kerr.Error, components ...component) {
		q.anyConn().expect(&kmsg.DescribeClientQuotasRequest{Version: q.version(kmsg.DescribeClientQuotas), Components: components}, &kmsg.DescribeClientQuotasResponse{ErrorCode: code(err)})
	}
	expect(nil, ips)
	expect(kerr.UnsupportedVersion, component{EntityType: "group", MatchType: anyName})
	expect(kerr.InvalidRequest, users, oneOf(q.tester, users, ips))
	expect(kerr.InvalidRequest, oneOf(q.tester, component{MatchType: anyName}, component{EntityType: "user"},
		component{EntityType: "user", MatchType: anyName, Match: new("a")}, component{EntityType: "user", MatchType: 3}))
}

// precedence lists the entities that can stand for this client with a client id, in the order of Kafka's documentation.
func (q *quotaTest) precedence(clientID string) []entity {
	return []entity{
		{q.userName, clientID}, {q.userName, byDefault}, {q.userName, absent},
		{byDefault, clientID}, {byDefault, byDefault}, {byDefault, absent},
		{absent, clientID}, {absent, byDefault},
	}
}

// checkPrecedence tells from throttle times which quota applies, and which clients share it.
func (q *quotaTest) checkPrecedence() {
	order := q.precedence("first")
	for _, i := range someOf(q.tester, 0, 1, 2, 3, 4, 5, 6, 7) {
		q.set(q.anyConn(), order[i], map[string]float64{produceRate: float64(1000 + 200*i)})
	}
	q.settle()
	applies := func(clientID string) (e entity, rate float64) {
		for _, e := range q.precedence(clientID) {
			if rate := q.quotas[e][produceRate]; rate > 0 {
				return e, rate
			}
		}
		return entity{}, math.Inf(1)
	}
	first, second := q.dialAs("first"), q.dialAs("second")
	e, rate := applies("first")
	owed := first.expectThrottle(first.newProduce(5000, 1), rate)
	if other, rate := applies("second"); other != e || e[1] != absent {
		second.expectThrottle(second.newProduce(5000, 1), rate)
		return
	}
	request, sent := second.newProduce(1, 1), q.Now()
	second.send(request)
	if second.receive(request, owed); q.Now()-sent < owed-Prompt {
		second.wrong(request, "two client ids share the quota of %q, and the second is answered after %v while the first owes %v", e, q.Now()-sent, owed)
	}
}

package conformance

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	ofTopic, ofBroker, ofGroup = kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeGroupConfig

	setConfig, deleteConfig, appendConfig, subtractConfig = kmsg.IncrementalAlterConfigOpSet, kmsg.IncrementalAlterConfigOpDelete, kmsg.IncrementalAlterConfigOpAppend, kmsg.IncrementalAlterConfigOpSubtract
)

type configEdit = kmsg.IncrementalAlterConfigsRequestResourceConfig

// configResource is a thing that has configs. The broker without a name is the cluster's defaults.
type configResource struct {
	kind kmsg.ConfigResourceType
	name string
}

// configsTest is the model of all dynamic configs (KIP-226).
type configsTest struct {
	*tester
	set map[configResource]map[string]string
	// favoured are the configs that most edits are about, so that several layers come to have them.
	favoured []config
}

// The topics, of which the first has a replica on every node and the second only on node 1.
var configuredTopics = []string{"wide", "narrow"}

func testConfigs(t *tester) {
	m := &configsTest{tester: t, set: map[configResource]map[string]string{}, favoured: append(shuffled(t, topicConfigs)[:2], topicConfigs[:3]...)}
	t.startCluster(oneOf(t, 1, 1, 3), false, oneOf(t, map[string]string{"message.max.bytes": "600"}, map[string]string{"log.retention.hours": "48"}, map[string]string{"log.retention.minutes": "600"}))
	t.createTopic(configuredTopics[0], 1, t.running(), nil)
	t.createTopic(configuredTopics[1], 1, []int32{1}, nil)
	steps := []step{{10, m.alter}, {6, m.alterInvalid}, {5, m.describeAny}, {3, m.produceUnderLimit}, {1, m.describeNodeDefaults}, {2, m.listResources}}
	t.takeSteps(28, steps...)
	if len(t.running()) == 1 {
		m.alter()
		t.restart()
	}
	t.takeSteps(8, steps[2:]...)
}

func (m *configsTest) drawResource() configResource {
	node := strconv.Itoa(int(oneOf(m.tester, m.running()...)))
	return oneOf(m.tester, configResource{ofTopic, "wide"}, configResource{ofTopic, "wide"}, configResource{ofTopic, "narrow"}, configResource{ofBroker, ""},
		configResource{ofBroker, node}, configResource{ofGroup, oneOf(m.tester, "g", "h")})
}

// node is the one node that answers for the resource, or 0 if any does.
func (r configResource) node() int32 {
	node, _ := strconv.ParseInt(r.name, 10, 32)
	return int32(node)
}

func (r configResource) nameOf(c config) string {
	if r.kind == ofBroker {
		return c.nodeName
	}
	return c.name
}

func (m *configsTest) connFor(r configResource) *conn {
	return m.conn(cmp.Or(r.node(), oneOf(m.tester, m.running()...)))
}

// drawConfigs draws one or two configs that the resource can have.
func (m *configsTest) drawConfigs(r configResource) []config {
	if r.kind == ofGroup {
		return someOf(m.tester, groupConfigs...)
	}
	drawn := []config{oneOf(m.tester, m.favoured...), oneOf(m.tester, topicConfigs...)}
	if drawn[0].name == drawn[1].name || m.chance(2) {
		drawn = drawn[:1]
	}
	if drawn = slices.DeleteFunc(drawn, func(c config) bool { return c.clusterWide && r.node() != 0 }); len(drawn) == 0 {
		return topicConfigs[:1]
	}
	return drawn
}

// expectAlteration sends edits by IncrementalAlterConfigs or, with replace, by AlterConfigs.
func (m *configsTest) expectAlteration(c *conn, r configResource, edits []configEdit, replace, validateOnly bool, err *kerr.Error) {
	if !replace {
		c.expect(&kmsg.IncrementalAlterConfigsRequest{
			Version: m.version(kmsg.IncrementalAlterConfigs), ValidateOnly: validateOnly,
			Resources: []kmsg.IncrementalAlterConfigsRequestResource{{ResourceType: r.kind, ResourceName: r.name, Configs: edits}},
		}, &kmsg.IncrementalAlterConfigsResponse{Resources: []kmsg.IncrementalAlterConfigsResponseResource{{ResourceType: r.kind, ResourceName: r.name, ErrorCode: code(err)}}})
		return
	}
	asked := kmsg.AlterConfigsRequestResource{ResourceType: r.kind, ResourceName: r.name}
	for _, edit := range edits {
		asked.Configs = append(asked.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: edit.Name, Value: edit.Value})
	}
	c.expect(&kmsg.AlterConfigsRequest{Version: m.version(kmsg.AlterConfigs), ValidateOnly: validateOnly, Resources: []kmsg.AlterConfigsRequestResource{asked}},
		&kmsg.AlterConfigsResponse{Resources: []kmsg.AlterConfigsResponseResource{{ResourceType: r.kind, ResourceName: r.name, ErrorCode: code(err)}}})
}

// alter makes valid edits, which every node must describe at once.
func (m *configsTest) alter() {
	r, replace, validateOnly := m.drawResource(), m.chance(5), m.chance(6)
	after := map[string]string{}
	if !replace {
		maps.Copy(after, m.set[r])
	}
	var edits []configEdit
	for _, c := range m.drawConfigs(r) {
		edit := configEdit{Name: r.nameOf(c), Op: setConfig, Value: new(oneOf(m.tester, c.valid...))}
		switch after[edit.Name] = *edit.Value; {
		case replace:
		case c.kind == list && r.kind == ofTopic && len(m.running()) == 1 && m.chance(2): // It begins with the list that the topic inherits.
			edit.Op, edit.Value = oneOf(m.tester, appendConfig, subtractConfig), new(oneOf(m.tester, "compact", "delete"))
			items := strings.FieldsFunc(m.valueAt(1, r, c), func(r rune) bool { return r == ',' })
			if edit.Op == subtractConfig {
				items = slices.DeleteFunc(items, func(item string) bool { return item == *edit.Value })
			} else if !slices.Contains(items, *edit.Value) {
				items = append(items, *edit.Value)
			}
			after[edit.Name] = strings.Join(items, ",")
		case m.chance(4):
			edit.Op, edit.Value = deleteConfig, nil
			delete(after, edit.Name)
		}
		edits = append(edits, edit)
	}
	next := r.node()
	if change := func(c *conn) { m.expectAlteration(c, r, edits, replace, validateOnly, nil) }; next != 0 {
		change(m.conn(next))
	} else {
		next = m.whileOneLags(change)
	}
	if !validateOnly {
		m.set[r] = after
	}
	m.describe(m.conn(next), r)
	m.settle()
}

// alterInvalid sends a valid edit with an invalid one. Neither may take effect.
func (m *configsTest) alterInvalid() {
	r := m.drawResource()
	c, configs := m.connFor(r), m.drawConfigs(r)
	last, replace, err := configs[len(configs)-1], m.chance(4), kerr.InvalidConfig
	var edits []configEdit
	for _, config := range configs {
		edits = append(edits, configEdit{Name: r.nameOf(config), Value: &config.valid[0]})
	}
	switch bad := &edits[len(edits)-1]; m.Rand().IntN(12) {
	case 0:
		bad.Name = "no.such.config"
	case 1:
		edits, err = append(edits, *bad), kerr.InvalidRequest
	case 2:
		bad.Value, err = nil, kerr.InvalidRequest
	case 3:
		if bad.Op, replace = appendConfig, false; last.kind == list {
			bad.Op, err = 4, kerr.InvalidRequest
		}
	case 4:
		r, edits, err = configResource{ofTopic, "absent"}, []configEdit{{Name: "retention.ms", Value: new("1")}}, kerr.UnknownTopicOrPartition
	case 5: // A node is asked about itself, and some settings are only for the whole cluster or for its start.
		r, err = configResource{ofBroker, strconv.Itoa(int(c.to))}, kerr.InvalidRequest
		edits = []configEdit{{Name: oneOf(m.tester, "min.insync.replicas", "num.partitions"), Value: new("1")}}
	case 6:
		r, edits = configResource{ofTopic, "wide"}, []configEdit{{Name: "min.compaction.lag.ms", Value: new("2")}, {Name: "max.compaction.lag.ms", Value: new("1")}}
	default:
		if bad.Value = new(oneOf(m.tester, last.invalid...)); r.kind == ofBroker {
			err = kerr.InvalidRequest
		}
	}
	m.expectAlteration(c, r, edits, replace, m.chance(5), err)
}

type synonym = kmsg.DescribeConfigsResponseResourceConfigConfigSynonym

// synonyms lists every value that a config has at a node, strongest first.
func (m *configsTest) synonyms(node int32, r configResource, c config) (all []synonym) {
	add := func(source kmsg.ConfigSource, name string, layer map[string]string) {
		if value, ok := layer[name]; ok {
			all = append(all, synonym{Name: name, Value: &value, Source: source})
		}
	}
	if r.kind != ofBroker {
		add(map[kmsg.ConfigResourceType]kmsg.ConfigSource{ofTopic: kmsg.ConfigSourceDynamicTopicConfig, ofGroup: 8}[r.kind], c.name, m.set[r])
	}
	add(kmsg.ConfigSourceDynamicBrokerConfig, c.nodeName, m.set[configResource{ofBroker, strconv.Itoa(int(node))}])
	add(kmsg.ConfigSourceDynamicDefaultBrokerConfig, c.nodeName, m.set[configResource{ofBroker, ""}])
	add(kmsg.ConfigSourceStaticBrokerConfig, c.nodeName, m.settings)
	if c.name == "retention.ms" {
		add(kmsg.ConfigSourceStaticBrokerConfig, "log.retention.minutes", m.settings)
		add(kmsg.ConfigSourceStaticBrokerConfig, "log.retention.hours", m.settings)
	}
	majority := len(m.running())/2 + 1
	if r.name == "narrow" {
		majority = 1
	}
	return append(all, synonym{Name: c.nodeName, Value: new(cmp.Or(c.byDefault, strconv.Itoa(majority))), Source: kmsg.ConfigSourceDefaultConfig})
}

// valueAt is the value in force at a node, in the config's own unit.
func (m *configsTest) valueAt(node int32, r configResource, c config) string {
	strongest := m.synonyms(node, r, c)[0]
	if unit := map[string]int{"log.retention.minutes": 60_000, "log.retention.hours": hour}[strongest.Name]; unit != 0 {
		count, _ := strconv.Atoi(*strongest.Value)
		return strconv.Itoa(count * unit)
	}
	return *strongest.Value
}

func (m *configsTest) describeAny() {
	if m.chance(5) {
		r, err := oneOf(m.tester, configResource{ofBroker, "99"}, configResource{ofGroup, ""}, configResource{0, "wide"}), kerr.InvalidRequest
		if m.chance(2) {
			r, err = configResource{ofTopic, "absent"}, kerr.UnknownTopicOrPartition
		}
		m.anyConn().expect(&kmsg.DescribeConfigsRequest{Version: m.version(kmsg.DescribeConfigs), Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: r.kind, ResourceName: r.name}}},
			&kmsg.DescribeConfigsResponse{Resources: []kmsg.DescribeConfigsResponseResource{{ResourceType: r.kind, ResourceName: r.name, ErrorCode: err.Code}}})
	} else if r := m.drawResource(); r.kind == ofTopic {
		m.describe(m.connFor(r), configResource{ofTopic, "wide"}, configResource{ofTopic, "narrow"})
	} else {
		m.describe(m.connFor(r), r)
	}
}

// describe asks for the configs of the model, by name. The cluster's resource shows only those that are set.
func (m *configsTest) describe(c *conn, resources ...configResource) {
	request, want := &kmsg.DescribeConfigsRequest{Version: m.version(kmsg.DescribeConfigs), IncludeSynonyms: m.chance(2)}, &kmsg.DescribeConfigsResponse{}
	for _, r := range resources {
		asked, out := kmsg.DescribeConfigsRequestResource{ResourceType: r.kind, ResourceName: r.name}, kmsg.DescribeConfigsResponseResource{ResourceType: r.kind, ResourceName: r.name}
		for _, config := range map[bool][]config{true: groupConfigs, false: topicConfigs}[r.kind == ofGroup] {
			value, isSet := m.set[r][r.nameOf(config)]
			synonyms := m.synonyms(c.to, r, config)
			switch {
			case r == configResource{ofBroker, ""} && isSet:
				synonyms = []synonym{{Name: config.nodeName, Value: &value, Source: kmsg.ConfigSourceDynamicDefaultBrokerConfig}}
			case r == configResource{ofBroker, ""}:
				continue
			case r.kind == ofBroker && !isSet && strings.HasSuffix(config.nodeName, ".ms"):
				continue // As in Kafka, a node describes the settings that have other units each by itself.
			default:
				value, asked.ConfigNames = m.valueAt(c.to, r, config), append(asked.ConfigNames, r.nameOf(config))
			}
			described := kmsg.DescribeConfigsResponseResourceConfig{Name: r.nameOf(config), Value: &value, Source: synonyms[0].Source, ConfigType: config.kind}
			if request.IncludeSynonyms = request.IncludeSynonyms && r.kind != ofBroker; request.IncludeSynonyms {
				described.ConfigSynonyms = synonyms
			}
			out.Configs = append(out.Configs, described)
		}
		slices.SortFunc(out.Configs, func(a, b kmsg.DescribeConfigsResponseResourceConfig) int { return cmp.Compare(a.Name, b.Name) }) // Any order will do, and this one is quick to compare.
		request.Resources, want.Resources = append(request.Resources, asked), append(want.Resources, out)
	}
	c.expect(request, want)
}

// describeNodeDefaults asks for all of a node's settings, and holds them to the manual.
func (m *configsTest) describeNodeDefaults() {
	c := m.anyConn()
	request := &kmsg.DescribeConfigsRequest{Version: m.version(kmsg.DescribeConfigs), Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: ofBroker, ResourceName: strconv.Itoa(int(c.to))}}}
	described := map[string]kmsg.DescribeConfigsResponseResourceConfig{}
	for _, r := range c.mustSucceed(request).(*kmsg.DescribeConfigsResponse).Resources {
		for _, config := range r.Configs {
			described[config.Name] = config
		}
	}
	for _, name := range sortedKeys(nodeDefaults) {
		if got := described[name]; got.Value == nil || *got.Value != nodeDefaults[name] || got.Source != kmsg.ConfigSourceDefaultConfig || !got.ReadOnly {
			c.wrong(request, "%s is described as %q from %v (read-only: %t), and should be %q by default, and read-only", name, *cmp.Or(got.Value, new("null")), got.Source, got.ReadOnly, nodeDefaults[name])
		}
	}
}

// produceUnderLimit shows that a leader acts on the max.message.bytes that it describes, whichever layer that is from.
func (m *configsTest) produceUnderLimit() {
	name := oneOf(m.tester, configuredTopics...)
	leader := int32(m.image().Topic(name).Partitions[0].Leader)
	limit, _ := strconv.Atoi(m.valueAt(leader, configResource{ofTopic, name}, topicConfigs[1]))
	b := batch{batchHeader: batchHeader{producer: -1}, records: []record{{timestamp: m.Wall(), key: "k", value: strings.Repeat(".", oneOf(m.tester, 30, 230, 430, 630))}}}
	w := write{target: target{topic: name}, encoded: b.encode()}
	c, request := m.conn(leader), produceRequest(12, -1, []write{w})
	got := c.ask(request).(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode
	if want := map[bool]int16{true: kerr.MessageTooLarge.Code}[len(w.encoded) > limit]; got != want {
		c.wrong(request, "a batch of %d bytes gets %s, under max.message.bytes=%d", len(w.encoded), codeName(int64(got)), limit)
	}
}

func (m *configsTest) listResources() {
	request, want := &kmsg.ListConfigResourcesRequest{Version: oneOf[int16](m.tester, 0, 1, 1, 1)}, &kmsg.ListConfigResourcesResponse{}
	if request.Version > 0 && m.chance(2) {
		request.ResourceTypes = someOf(m.tester, int8(ofTopic), int8(ofBroker), int8(ofGroup), oneOf[int8](m.tester, 8, 16, 1))
	}
	all := []configResource{{ofTopic, "wide"}, {ofTopic, "narrow"}, {ofGroup, "g"}, {ofGroup, "h"}}
	for _, node := range m.running() {
		all = append(all, configResource{ofBroker, strconv.Itoa(int(node))})
	}
	for _, r := range all {
		if request.Version > 0 && (request.ResourceTypes == nil || slices.Contains(request.ResourceTypes, int8(r.kind))) && (r.kind != ofGroup || len(m.set[r]) > 0) {
			want.ConfigResources = append(want.ConfigResources, kmsg.ListConfigResourcesResponseConfigResource{Name: r.name, Type: int8(r.kind)})
		}
	}
	if slices.Contains(request.ResourceTypes, 1) {
		want = &kmsg.ListConfigResourcesResponse{ErrorCode: kerr.UnsupportedVersion.Code}
	}
	m.anyConn().expect(request, want)
}

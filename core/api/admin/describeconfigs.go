package admin

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/feature"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/core/protocol/wire"
)

// maxGroupName bounds the name of a group with settings of its own, since every
// node keeps those names. Real ones are far shorter.
const maxGroupName = 1024

// A resource takes a few bytes to name, and up to 10 KB to describe. These bound one DescribeConfigs.
const (
	// maxDescribed is how many descriptions are worked out. Topics with the same settings share one.
	maxDescribed = 10_000
	// maxDescribedBytes is about the largest reply.
	maxDescribedBytes = 64 << 20
)

var errTooManyDescribed = apierr.New(kerr.InvalidRequest, "one request can describe at most %d resources that differ, in %d MiB: ask about fewer at a time",
	maxDescribed, maxDescribedBytes>>20)

// resourceName is a thing with settings, as the wire names it.
type resourceName struct {
	kind kmsg.ConfigResourceType
	name string
}

// resolveResource checks the name, and gives it in meta's terms.
func (a *Admin) resolveResource(r resourceName) (meta.Resource, error) {
	switch r.kind {
	case kmsg.ConfigResourceTypeTopic:
		return meta.Resource{Kind: meta.TopicResource, Name: r.name}, meta.CheckTopicName(r.name)
	case kmsg.ConfigResourceTypeBroker:
		if r.name == "" {
			return meta.Resource{Kind: meta.ClusterResource}, nil
		}
		if r.name != strconv.Itoa(int(a.node)) {
			return meta.Resource{}, apierr.New(kerr.InvalidRequest, "this is node %d: ask node %.20q itself about its settings", a.node, r.name)
		}
		return meta.Resource{Kind: meta.NodeResource, Name: r.name}, nil
	case kmsg.ConfigResourceTypeGroupConfig:
		if r.name == "" || len(r.name) > maxGroupName {
			return meta.Resource{}, apierr.New(kerr.InvalidRequest, "a group with settings needs a name of 1 to %d bytes", maxGroupName)
		}
		return meta.Resource{Kind: meta.GroupResource, Name: r.name}, nil
	}
	return meta.Resource{}, apierr.New(kerr.InvalidRequest, "only topics, brokers and groups have settings, and resource type %d is none of those", r.kind)
}

// describeOptions says how much of a resource's settings is wanted.
type describeOptions struct {
	// names is empty for all.
	names                   map[string]bool
	synonyms, documentation bool
}

// DescribeConfigs tells the settings of topics, groups, this node or the cluster.
func (a *Admin) DescribeConfigs(call *wire.Call, req *kmsg.DescribeConfigsRequest) {
	call.DoneReading()
	a.tryCatchUp(func() {
		resources, names := wantedSettings(req)
		resp := kmsg.NewPtrDescribeConfigsResponse()
		d := describer{admin: a, ofTopics: map[string]description{}}
		for _, r := range resources {
			out := kmsg.DescribeConfigsResponseResource{ResourceType: r.kind, ResourceName: r.name}
			var err error
			out.Configs, err = d.describe(r, describeOptions{names[r], req.IncludeSynonyms, req.IncludeDocumentation})
			out.ErrorCode, out.ErrorMessage = apierr.Code(err), apierr.Message(err)
			resp.Resources = append(resp.Resources, out)
		}
		call.Reply(resp)
	})
}

// describer describes the resources of one request.
type describer struct {
	admin *Admin
	// ofTopics has the descriptions of topics, by all that they depend on.
	ofTopics     map[string]description
	count, bytes int
}

type description struct {
	configs []kmsg.DescribeConfigsResponseResourceConfig
	bytes   int
}

func (d *describer) describe(r resourceName, want describeOptions) ([]kmsg.DescribeConfigsResponseResourceConfig, error) {
	if d.bytes >= maxDescribedBytes {
		return nil, errTooManyDescribed
	}
	var key string
	if topic := d.admin.cluster.Image().Topic(r.name); r.kind == kmsg.ConfigResourceTypeTopic && topic != nil {
		key = fmt.Sprintf("%d %q %q", topic.Partitions[0].ReplicationFactor(), topic.Settings, slices.Sorted(maps.Keys(want.names)))
	}
	found, shared := d.ofTopics[key]
	if !shared {
		if d.count == maxDescribed {
			return nil, errTooManyDescribed
		}
		view, err := d.admin.settingsOf(r)
		if err != nil {
			return nil, err
		}
		found.configs = view.describe(want)
		reply := kmsg.DescribeConfigsResponse{Version: 3, Resources: []kmsg.DescribeConfigsResponseResource{{Configs: found.configs}}}
		found.bytes = len(reply.AppendTo(nil))
		if d.count++; key != "" {
			d.ofTopics[key] = found
		}
	}
	d.bytes += found.bytes
	return found.configs, nil
}

// wantedSettings lists each resource once, with all the names asked of it, or
// none if it was ever asked for everything.
func wantedSettings(req *kmsg.DescribeConfigsRequest) ([]resourceName, map[resourceName]map[string]bool) {
	var resources []resourceName
	names := map[resourceName]map[string]bool{}
	for _, asked := range req.Resources {
		r := resourceName{asked.ResourceType, asked.ResourceName}
		wanted, seen := names[r]
		if !seen {
			resources = append(resources, r)
		}
		if len(asked.ConfigNames) == 0 || (seen && wanted == nil) {
			names[r] = nil
			continue
		}
		if !seen {
			names[r] = map[string]bool{}
		}
		for _, name := range asked.ConfigNames {
			names[r][name] = true
		}
	}
	return resources, names
}

// configView is a resource's settings, and the places that their values come from.
type configView struct {
	all    []*settings.Setting
	layers settings.Layers
	// ofNode says that these are node settings, of which some cannot change live.
	ofNode bool
	level  feature.Level
}

func (a *Admin) settingsOf(r resourceName) (configView, error) {
	resource, err := a.resolveResource(r)
	if err != nil {
		return configView{}, err
	}
	image := a.cluster.Image()
	switch resource.Kind {
	case meta.TopicResource:
		topic := image.Topic(r.name)
		if topic == nil {
			return configView{}, errNoTopic(r.name)
		}
		return a.topicSettings(topic.Settings, topic.Partitions[0].ReplicationFactor()), nil
	case meta.GroupResource:
		own := settings.Layers{{Source: settings.FromGroup, Values: image.GroupSettings[r.name]}}
		return configView{all: settings.Groups.All(), layers: append(own, a.nodeLayers(1)...), level: image.Level()}, nil
	case meta.NodeResource:
		return configView{all: slices.Concat(settings.Nodes.All(), a.settings.ListenerSettings()), layers: a.nodeLayers(image.DefaultReplicationFactor()), ofNode: true}, nil
	}
	// The cluster shows only what has been set on it.
	v := configView{layers: settings.Layers{{Source: settings.FromCluster, Values: image.Defaults}}, ofNode: true}
	for _, s := range settings.Nodes.All() {
		if _, set := image.Defaults[s.Name]; set {
			v.all = append(v.all, s)
		}
	}
	return v, nil
}

func (a *Admin) topicSettings(values map[string]string, factor int) configView {
	own := settings.Layers{{Source: settings.FromTopic, Values: values}}
	return configView{all: settings.Topics.All(), layers: append(own, a.nodeLayers(factor)...), level: a.cluster.Image().Level()}
}

// nodeLayers gives the places that this node's values come from. The last spells
// out the defaults that depend on a number of replicas, since tools expect numbers.
func (a *Admin) nodeLayers(replicas int) settings.Layers {
	image := a.cluster.Image()
	factor, majority := strconv.Itoa(replicas), strconv.Itoa(replicas/2+1)
	return settings.Layers{
		{Source: settings.FromNode, Values: image.NodeSettings[a.node]},
		{Source: settings.FromCluster, Values: image.Defaults},
		a.settings.StartedIn(image.StaticSettings),
		{Source: settings.FromDefault, Values: map[string]string{
			"min.insync.replicas": majority, "transaction.state.log.min.isr": majority, "default.replication.factor": factor,
			"offsets.topic.replication.factor": factor, "transaction.state.log.replication.factor": factor,
		}},
	}
}

func (v configView) describe(want describeOptions) []kmsg.DescribeConfigsResponseResourceConfig {
	var configs []kmsg.DescribeConfigsResponseResourceConfig
	for _, s := range v.all {
		if s.Support == settings.Refused || len(want.names) > 0 && !want.names[s.Name] {
			continue
		}
		if config := v.describeOne(s, want); config.Source != kmsg.ConfigSourceDefaultConfig || v.showsDefault(s) {
			configs = append(configs, config)
		}
	}
	return configs
}

// showsDefault reports whether a setting is described although nobody has set it. Tools
// copy all that is described of a topic or a group, so during an upgrade they would
// fail on a setting that the cluster cannot store yet.
func (v configView) showsDefault(s *settings.Setting) bool {
	return !s.Internal && (v.ofNode || s.Since <= v.level)
}

func (v configView) describeOne(s *settings.Setting, want describeOptions) kmsg.DescribeConfigsResponseResourceConfig {
	config := kmsg.DescribeConfigsResponseResourceConfig{
		Name: s.Name, Source: kmsg.ConfigSourceDefaultConfig, ConfigType: kmsg.ConfigType(s.Values.Type),
		ReadOnly: v.ofNode && s.Scope == settings.AtStart,
	}
	if s.Values.Type == settings.List {
		config.Value = new("")
	}
	first := true
	for origin := range v.layers.Origins(s) {
		if first {
			config.Value, config.Source, first = new(origin.In(s)), kmsg.ConfigSource(origin.Source), false
		}
		if !want.synonyms {
			break
		}
		config.ConfigSynonyms = append(config.ConfigSynonyms, kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{
			Name: origin.Name, Value: &origin.Value, Source: kmsg.ConfigSource(origin.Source),
		})
	}
	if want.documentation {
		if config.Documentation = &s.Doc; s.Support == settings.NoEffect {
			config.Documentation = new("Has no effect. " + s.Doc)
		}
	}
	return config
}

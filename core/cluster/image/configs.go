package image

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/feature"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
)

// maxConfiguredGroups bounds the groups that have settings of their own. Any
// name can be given some, whether or not there is such a group.
const maxConfiguredGroups = 100_000

// ResourceKind is a kind of thing that has settings.
type ResourceKind uint8

// The kinds of resource.
const (
	TopicResource ResourceKind = iota + 1
	// ClusterResource is the dynamic defaults of all nodes. It has no name.
	ClusterResource
	// NodeResource is those of one node, whose name is its id in decimal.
	NodeResource
	GroupResource
)

// Resource is a thing that has settings.
type Resource struct {
	Kind ResourceKind `cbor:"1,keyasint"`
	Name string       `cbor:"2,keyasint,omitempty"`
}

// Operation is a way to change a setting, numbered as on Kafka's wire.
type Operation int8

// The operations. The last two are for lists.
const (
	Set Operation = iota
	Delete
	Append
	Subtract
)

// Edit changes one setting.
type Edit struct {
	Op    Operation `cbor:"1,keyasint,omitempty"`
	Name  string    `cbor:"2,keyasint"`
	Value string    `cbor:"3,keyasint,omitempty"`
}

// AlterConfigs makes all of its edits to a resource's settings, or none, as IncrementalAlterConfigs does
// (KIP-339).
type AlterConfigs struct {
	Resource Resource `cbor:"1,keyasint"`
	Edits    []Edit   `cbor:"2,keyasint,omitempty"`
	// Replace first drops all that the resource has set.
	Replace bool `cbor:"3,keyasint,omitempty"`
	// Inherited is the lists that Append and Subtract start from, where the
	// resource has none of its own.
	Inherited map[string]string `cbor:"4,keyasint,omitempty"`
}

// resourceSettings is how the settings of one resource are read, checked and stored.
type resourceSettings struct {
	current map[string]string
	check   func(name, value string) error
	level   func(name, value string) feature.Level
	store   func(*transition, map[string]string)
}

func (r Resource) settingsIn(im *Image) (resourceSettings, error) {
	switch r.Kind {
	case TopicResource:
		topic := im.Topic(r.Name)
		if topic == nil {
			return resourceSettings{}, apierr.New(kerr.UnknownTopicOrPartition, "topic %q does not exist", r.Name)
		}
		return resourceSettings{topic.Settings, settings.CheckTopic, settings.Topics.Level, func(t *transition, values map[string]string) {
			topic.Settings = values
			t.delta.Reconfigured = append(t.delta.Reconfigured, topic.ID)
			t.refreshPolicy(topic)
		}}, nil
	case ClusterResource:
		return resourceSettings{im.Defaults, settings.CheckClusterDefault, settings.Nodes.Level, func(t *transition, values map[string]string) {
			im.Defaults = values
			t.refreshAllPolicies()
		}}, nil
	case NodeResource:
		id, err := strconv.ParseInt(r.Name, 10, 32)
		if err != nil || im.Node(ids.Node(id)) == nil {
			return resourceSettings{}, apierr.New(kerr.InvalidRequest, "the cluster has no node %q", r.Name)
		}
		return resourceSettings{im.NodeSettings[ids.Node(id)], settings.CheckNodeOverride, settings.Nodes.Level, func(t *transition, values map[string]string) {
			put(im.NodeSettings, ids.Node(id), values)
			t.delta.All = true
		}}, nil
	case GroupResource:
		if len(im.GroupSettings) >= maxConfiguredGroups && im.GroupSettings[r.Name] == nil {
			return resourceSettings{}, apierr.New(kerr.PolicyViolation, "at most %d groups can have settings of their own", maxConfiguredGroups)
		}
		return resourceSettings{im.GroupSettings[r.Name], settings.Groups.Check, settings.Groups.Level, func(_ *transition, values map[string]string) {
			put(im.GroupSettings, r.Name, values)
		}}, nil
	}
	return resourceSettings{}, apierr.New(kerr.InvalidRequest, "resources of kind %d have no settings", r.Kind)
}

func put[K comparable](all map[K]map[string]string, key K, values map[string]string) {
	if len(values) == 0 {
		delete(all, key)
	} else {
		all[key] = values
	}
}

// Check says why the record would be refused now, if it would.
func (r *AlterConfigs) Check(im *Image) error {
	_, _, err := r.plan(im)
	return err
}

func (r *AlterConfigs) plan(im *Image) (resourceSettings, map[string]string, error) {
	rs, err := r.Resource.settingsIn(im)
	if err != nil {
		return rs, nil, err
	}
	values := map[string]string{}
	if !r.Replace {
		maps.Copy(values, rs.current)
	}
	for _, edit := range r.Edits {
		if edit.Op == Delete {
			delete(values, edit.Name)
			continue
		}
		old, ok := values[edit.Name]
		if !ok {
			old = r.Inherited[edit.Name]
		}
		if values[edit.Name], err = edit.applyTo(old); err != nil {
			return rs, nil, err
		}
		if err := rs.check(edit.Name, values[edit.Name]); err != nil {
			return rs, nil, apierr.New(kerr.InvalidConfig, "%v", err)
		}
		if err := im.RequireLevel(rs.level(edit.Name, values[edit.Name]), edit.Name); err != nil {
			return rs, nil, err
		}
	}
	if r.Resource.Kind == TopicResource {
		if err := checkImportSettings(r.Resource.Name, rs.current, values, r.Replace); err != nil {
			return rs, nil, err
		}
		if err := settings.CheckTopicSettings(values); err != nil {
			return rs, nil, apierr.New(kerr.InvalidConfig, "%v", err)
		}
	}
	return rs, values, nil
}

// applyTo gives a setting's value after the edit.
func (e Edit) applyTo(old string) (string, error) {
	switch e.Op {
	case Set:
		return e.Value, nil
	case Append:
		return strings.Join(settings.Items(strings.Join(append(settings.Items(old), settings.Items(e.Value)...), ",")), ","), nil
	case Subtract:
		unwanted := settings.Items(e.Value)
		kept := slices.DeleteFunc(settings.Items(old), func(item string) bool { return slices.Contains(unwanted, item) })
		return strings.Join(kept, ","), nil
	}
	return "", apierr.New(kerr.InvalidRequest, "%d is not an operation on settings", e.Op)
}

func (r *AlterConfigs) apply(t *transition) error {
	rs, values, err := r.plan(t.image)
	if err == nil && !maps.Equal(values, rs.current) {
		rs.store(t, values)
	}
	return err
}

package image

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/feature"
	"quipu/core/ids"
	"quipu/core/refusal"
	"quipu/core/settings"
)

// maxConfiguredGroups bounds the groups that have settings of their own. Any
// name can be given some, whether or not there is such a group.
const maxConfiguredGroups = 100_000

// ResourceKind is a kind of thing that has settings.
type ResourceKind uint8

// The kinds of resource.
const (
	TopicResource ResourceKind = iota + 1
	// ClusterResource is the live defaults of all nodes. It has no name.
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

// Configure makes all of its edits to a resource's settings, or none.
type Configure struct {
	Resource Resource `cbor:"1,keyasint"`
	Edits    []Edit   `cbor:"2,keyasint,omitempty"`
	// Replace first drops all that the resource has set.
	Replace bool `cbor:"3,keyasint,omitempty"`
	// Inherited is the lists that Append and Subtract start from, where the
	// resource has none of its own.
	Inherited map[string]string `cbor:"4,keyasint,omitempty"`
}

// target is how the settings of one resource are read, checked and stored.
type target struct {
	current map[string]string
	check   func(name, value string) error
	level   func(name, value string) feature.Level
	store   func(*transition, map[string]string)
}

func (r Resource) target(im *Image) (target, error) {
	switch r.Kind {
	case TopicResource:
		topic := im.Topic(r.Name)
		if topic == nil {
			return target{}, refusal.New(kerr.UnknownTopicOrPartition, "topic %q does not exist", r.Name)
		}
		return target{topic.Settings, settings.CheckTopic, settings.Topics.Level, func(t *transition, values map[string]string) {
			topic.Settings = values
			t.change.Reconfigured = append(t.change.Reconfigured, topic.ID)
			t.refreshPolicy(topic)
		}}, nil
	case ClusterResource:
		return target{im.Defaults, settings.CheckClusterDefault, settings.Nodes.Level, func(t *transition, values map[string]string) {
			im.Defaults = values
			t.refreshAllPolicies()
		}}, nil
	case NodeResource:
		id, err := strconv.ParseInt(r.Name, 10, 32)
		if err != nil || im.Node(ids.Node(id)) == nil {
			return target{}, refusal.New(kerr.InvalidRequest, "the cluster has no node %q", r.Name)
		}
		return target{im.NodeSettings[ids.Node(id)], settings.CheckNodeOverride, settings.Nodes.Level, func(t *transition, values map[string]string) {
			put(im.NodeSettings, ids.Node(id), values)
			t.change.All = true
		}}, nil
	case GroupResource:
		if len(im.Groups) >= maxConfiguredGroups && im.Groups[r.Name] == nil {
			return target{}, refusal.New(kerr.PolicyViolation, "at most %d groups can have settings of their own", maxConfiguredGroups)
		}
		return target{im.Groups[r.Name], settings.Groups.Check, settings.Groups.Level, func(_ *transition, values map[string]string) {
			put(im.Groups, r.Name, values)
		}}, nil
	}
	return target{}, refusal.New(kerr.InvalidRequest, "resources of kind %d have no settings", r.Kind)
}

func put[K comparable](all map[K]map[string]string, key K, values map[string]string) {
	if len(values) == 0 {
		delete(all, key)
	} else {
		all[key] = values
	}
}

// Check says why the record would be refused now, if it would.
func (r *Configure) Check(im *Image) error {
	_, _, err := r.plan(im)
	return err
}

func (r *Configure) plan(im *Image) (target, map[string]string, error) {
	target, err := r.Resource.target(im)
	if err != nil {
		return target, nil, err
	}
	values := map[string]string{}
	if !r.Replace {
		maps.Copy(values, target.current)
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
		if values[edit.Name], err = edit.onto(old); err != nil {
			return target, nil, err
		}
		if err := target.check(edit.Name, values[edit.Name]); err != nil {
			return target, nil, refusal.New(kerr.InvalidConfig, "%v", err)
		}
		if err := im.RequireLevel(target.level(edit.Name, values[edit.Name]), edit.Name); err != nil {
			return target, nil, err
		}
	}
	if r.Resource.Kind == TopicResource {
		if err := settings.CheckTopicSettings(values); err != nil {
			return target, nil, refusal.New(kerr.InvalidConfig, "%v", err)
		}
	}
	return target, values, nil
}

// onto gives the value that the edit makes of an old one.
func (e Edit) onto(old string) (string, error) {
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
	return "", refusal.New(kerr.InvalidRequest, "%d is not an operation on settings", e.Op)
}

func (r *Configure) apply(t *transition) error {
	target, values, err := r.plan(t.image)
	if err == nil && !maps.Equal(values, target.current) {
		target.store(t, values)
	}
	return err
}

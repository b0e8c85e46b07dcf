package meta

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/settings"
	"quipu/core/cluster/image"
)

// ConfigChange describes changes to the settings of one resource.
type ConfigChange struct {
	Resource Resource
	Edits    []Edit
	// Replace first drops all that the resource has set.
	Replace      bool
	ValidateOnly bool
}

// AlterConfigs makes all of the edits, or none.
func (m *Manager) AlterConfigs(c ConfigChange, timeout time.Duration, done func(error)) {
	inherited, err := m.inheritedLists(c)
	record := &image.AlterConfigs{Resource: c.Resource, Edits: c.Edits, Replace: c.Replace, Inherited: inherited}
	switch {
	case err != nil:
		m.validate(func() { done(err) })
	case c.ValidateOnly:
		m.validate(func() { m.ExplainLevelError(record.Check(m.image), done) })
	default:
		m.submit(&image.Record{AlterConfigs: record}, timeout, done)
	}
}

// inheritedLists gives the inherited value of each list setting that an
// APPEND or a SUBTRACT edits. That may depend on how this node was started, so the
// record has to carry it.
func (m *Manager) inheritedLists(c ConfigChange) (map[string]string, error) {
	find, layers := settings.Nodes.Find, settings.Layers{m.config.Settings.Started()}
	switch c.Resource.Kind {
	case TopicResource:
		find, layers = settings.Topics.Find, settings.Layers{{Source: settings.FromCluster, Values: m.image.DefaultsFor(m.config.Node)}, layers[0]}
	case NodeResource:
		layers = settings.Layers{{Source: settings.FromCluster, Values: m.image.Defaults}, layers[0]}
	case GroupResource:
		find = settings.Groups.Find
	}
	inherited := map[string]string{}
	for _, edit := range c.Edits {
		if edit.Op != Append && edit.Op != Subtract {
			continue
		}
		setting, err := find(edit.Name)
		if err != nil {
			return nil, apierr.New(kerr.InvalidConfig, "%v", err)
		}
		if setting.Values.Type != settings.List {
			return nil, apierr.New(kerr.InvalidConfig, "%s is not a list, so nothing can be appended to it or subtracted from it", edit.Name)
		}
		inherited[edit.Name] = layers.Value(setting)
	}
	return inherited, nil
}

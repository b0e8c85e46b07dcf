package terms

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Requested takes note of a client's request, just before it is sent. Whatever the answer,
// what the request asks for counts from now on among the values that may be in force.
func (t *Terms) Requested(request kmsg.Request) {
	switch r := request.(type) {
	case *kmsg.CreateTopicsRequest:
		for _, wanted := range r.Topics {
			if !r.ValidateOnly || r.Version == 0 { // Version 0 cannot say that.
				t.createRequested(wanted)
			}
		}
	case *kmsg.MetadataRequest:
		t.autoCreateRequested(r)
	case *kmsg.AddRaftVoterRequest, *kmsg.RemoveRaftVoterRequest:
		t.votersMayChange = true
	case *kmsg.DeleteTopicsRequest:
		t.deleteRequested(r)
	case *kmsg.AlterConfigsRequest:
		for _, resource := range r.Resources {
			given := map[string]*string{}
			for _, config := range resource.Configs {
				given[config.Name] = config.Value
			}
			if !r.ValidateOnly {
				t.replace(resource.ResourceType, resource.ResourceName, given)
			}
		}
	case *kmsg.IncrementalAlterConfigsRequest:
		for _, resource := range r.Resources {
			for _, config := range resource.Configs {
				if !r.ValidateOnly {
					t.edit(resource.ResourceType, resource.ResourceName, config)
				}
			}
		}
	}
}

// Create says that a topic is to be created with that replication factor, or -1 for the default, and those settings.
func (t *Terms) Create(name string, factor int, settings map[string]string) {
	topic := t.topic(name)
	topic.factors = append(topic.factors, factor)
	for setting := range topicSettings {
		t.set(kmsg.ConfigResourceTypeTopic, name, setting, settings[setting])
	}
}

func (t *Terms) createRequested(wanted kmsg.CreateTopicsRequestTopic) {
	factor, settings := int(wanted.ReplicationFactor), map[string]string{}
	if len(wanted.ReplicaAssignment) > 0 {
		factor = len(wanted.ReplicaAssignment[0].Replicas)
	}
	for _, config := range wanted.Configs {
		settings[config.Name] = valueOf(config.Value)
	}
	t.Create(wanted.Topic, factor, settings)
}

// autoCreateRequested covers a topic that a Metadata request may create. Before version 4 every such request may.
func (t *Terms) autoCreateRequested(r *kmsg.MetadataRequest) {
	for _, wanted := range r.Topics {
		if wanted.Topic != nil && (r.AllowAutoTopicCreation || r.Version < 4) && !t.topic(*wanted.Topic).autoCreated {
			t.topic(*wanted.Topic).autoCreated = true
			t.Create(*wanted.Topic, -1, nil)
		}
	}
}

func (t *Terms) deleteRequested(r *kmsg.DeleteTopicsRequest) {
	for _, name := range r.TopicNames {
		t.topic(name).deleted = true
	}
	for _, wanted := range r.Topics {
		if wanted.Topic == nil {
			t.deletedByID = true
		} else {
			t.topic(*wanted.Topic).deleted = true
		}
	}
}

// replace is for AlterConfigs, which unsets whatever it does not name.
func (t *Terms) replace(kind kmsg.ConfigResourceType, resource string, given map[string]*string) {
	for name, value := range given {
		t.set(kind, resource, name, valueOf(value))
	}
	for name, setting := range topicSettings {
		if kind != kmsg.ConfigResourceTypeTopic {
			name = setting.nodeName
		}
		t.set(kind, resource, name, valueOf(given[name]))
	}
}

func (t *Terms) edit(kind kmsg.ConfigResourceType, resource string, config kmsg.IncrementalAlterConfigsRequestResourceConfig) {
	switch config.Op {
	case kmsg.IncrementalAlterConfigOpSet:
		t.set(kind, resource, config.Name, valueOf(config.Value))
	case kmsg.IncrementalAlterConfigOpDelete:
		t.set(kind, resource, config.Name, "")
	default: // Any list may come of appending or subtracting. Of a cordon, it matters only that there may be one.
		if strings.HasSuffix(config.Name, "cleanup.policy") || config.Name == "cordoned.log.dirs" {
			for _, list := range []string{emptyList, "compact", "delete", "compact,delete"} {
				t.set(kind, resource, config.Name, list)
			}
		}
	}
}

// emptyList stands for a list with no items, since "" stands for a setting that is unset.
const emptyList = ","

// set adds a value to those that a setting may have. With "" it may be unset.
func (t *Terms) set(kind kmsg.ConfigResourceType, resource, name, value string) {
	t.version++
	if kind == kmsg.ConfigResourceTypeTopic {
		values := t.topic(resource).values
		values[name] = addValue(values[name], value)
	} else if kind == kmsg.ConfigResourceTypeBroker && value != "" {
		t.defaults[name] = addValue(t.defaults[name], value)
	}
}

func valueOf(value *string) string {
	if value == nil {
		return ""
	}
	return strings.TrimSpace(*value)
}

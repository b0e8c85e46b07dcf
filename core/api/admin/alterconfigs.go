package admin

import (
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/core/protocol/wire"
)

// alteration is what either of the two APIs asks of one resource.
type alteration struct {
	resourceName
	edits []kmsg.IncrementalAlterConfigsRequestResourceConfig
	// replace drops every setting that is not among the edits.
	replace      bool
	validateOnly bool
}

// AlterConfigs replaces all the settings of each resource.
func (a *Admin) AlterConfigs(call *wire.Call, req *kmsg.AlterConfigsRequest) {
	call.DoneReading()
	alterations := make([]alteration, len(req.Resources))
	for i, r := range req.Resources {
		alterations[i] = alteration{resourceName: resourceName{r.ResourceType, r.ResourceName}, replace: true, validateOnly: req.ValidateOnly}
		for _, config := range r.Configs {
			alterations[i].edits = append(alterations[i].edits, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: config.Name, Value: config.Value})
		}
	}
	a.alterAll(alterations, func(results []kmsg.IncrementalAlterConfigsResponseResource) {
		resp := kmsg.NewPtrAlterConfigsResponse()
		for _, result := range results {
			resp.Resources = append(resp.Resources, kmsg.AlterConfigsResponseResource(result))
		}
		call.Reply(resp)
	})
}

// IncrementalAlterConfigs sets, deletes, appends to and subtracts from single settings (KIP-339).
func (a *Admin) IncrementalAlterConfigs(call *wire.Call, req *kmsg.IncrementalAlterConfigsRequest) {
	call.DoneReading()
	alterations := make([]alteration, len(req.Resources))
	for i, r := range req.Resources {
		alterations[i] = alteration{resourceName: resourceName{r.ResourceType, r.ResourceName}, edits: r.Configs, validateOnly: req.ValidateOnly}
	}
	a.alterAll(alterations, func(results []kmsg.IncrementalAlterConfigsResponseResource) {
		call.Reply(&kmsg.IncrementalAlterConfigsResponse{Resources: results})
	})
}

func (a *Admin) alterAll(alterations []alteration, done func([]kmsg.IncrementalAlterConfigsResponseResource)) {
	alterations, repeated := distinct(alterations, func(alter alteration) resourceName { return alter.resourceName })
	a.changeAll(0, len(alterations), func(i int, timeout time.Duration, done func(error)) {
		if repeated[alterations[i].resourceName] {
			done(errRepeated("resource"))
		} else if configuration, err := a.configurationFrom(alterations[i]); err != nil {
			done(err)
		} else {
			a.cluster.AlterConfigs(configuration, timeout, done)
		}
	}, func(outcomes []error) {
		results := make([]kmsg.IncrementalAlterConfigsResponseResource, len(outcomes))
		for i, err := range outcomes {
			results[i] = kmsg.IncrementalAlterConfigsResponseResource{
				ResourceType: alterations[i].kind, ResourceName: alterations[i].name, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err),
			}
		}
		done(results)
	})
}

// configurationFrom checks an alteration, so that what cannot succeed never
// reaches the Raft log.
func (a *Admin) configurationFrom(alter alteration) (meta.ConfigChange, error) {
	resource, err := a.resolveResource(alter.resourceName)
	c := meta.ConfigChange{Resource: resource, Replace: alter.replace, ValidateOnly: alter.validateOnly}
	if alter.kind == kmsg.ConfigResourceTypeTopic && alter.name == "" {
		return c, apierr.New(kerr.InvalidRequest, "a topic needs a name: the defaults for all topics are the brokers' settings")
	}
	if err != nil {
		return c, err
	}
	var problems settings.Problems
	if c.Edits, problems = editsFrom(alter.edits, configRulesFor[resource.Kind]); len(problems) > 0 {
		return c, append(problems, a.conflictsAfter(c, problems)...)
	}
	switch {
	case resource.Kind == meta.TopicResource && meta.IsInternal(resource.Name):
		err = keepPinned(&c)
	case resource.Kind == meta.GroupResource:
		err = a.checkGroupBounds(c)
	}
	return c, err
}

// configRules says which settings a kind of resource takes.
type configRules struct {
	table interface {
		Has(name string) bool
		Find(name string) (*settings.Setting, error)
	}
	check func(name, value string) error
	// code is for a bad name or value. Kafka's differs by kind.
	code *kerr.Error
}

var configRulesFor = map[meta.ResourceKind]configRules{
	meta.TopicResource:   {settings.Topics, settings.CheckTopic, kerr.InvalidConfig},
	meta.GroupResource:   {settings.Groups, settings.Groups.Check, kerr.InvalidConfig},
	meta.ClusterResource: {settings.Nodes, settings.CheckClusterDefault, kerr.InvalidRequest},
	meta.NodeResource:    {settings.Nodes, settings.CheckNodeOverride, kerr.InvalidRequest},
}

// editsFrom lists the problems of all the edits. As an error, the list has the code of the first.
func editsFrom(configs []kmsg.IncrementalAlterConfigsRequestResourceConfig, r configRules) (edits []meta.Edit, problems settings.Problems) {
	seen := map[string]bool{}
	for _, config := range configs {
		edit := meta.Edit{Op: meta.Operation(config.Op), Name: config.Name}
		switch {
		case problems.Full():
			return edits, problems
		case seen[config.Name]:
			problems.Add(apierr.New(kerr.InvalidRequest, "the request names setting %.80q more than once", config.Name), config.Name)
		case edit.Op == meta.Delete:
			// Tools tidy up settings that they never set, known here or not.
			if r.table.Has(edit.Name) {
				edits = append(edits, edit)
			}
		case config.Value == nil:
			problems.Add(errNoValue(kerr.InvalidRequest, config.Name), config.Name)
		default:
			edit.Value = *config.Value
			problems.Add(r.checkEdit(edit), edit.Name)
			edits = append(edits, edit)
		}
		seen[config.Name] = true
	}
	return edits, problems
}

func errNoValue(code *kerr.Error, name string) error {
	return apierr.New(code, "setting %.80q has no value", name)
}

func (r configRules) checkEdit(edit meta.Edit) error {
	setting, err := r.table.Find(edit.Name)
	switch {
	case edit.Op < meta.Set || edit.Op > meta.Subtract:
		return apierr.New(kerr.InvalidRequest, "there is no operation %d", edit.Op)
	case err != nil:
		return apierr.New(kerr.InvalidConfig, "%v", err)
	case edit.Op != meta.Set && setting.Values.Type != settings.List:
		return apierr.New(kerr.InvalidConfig, "%s is not a list, so it can only be set or deleted", edit.Name)
	case edit.Op == meta.Subtract && len(edit.Value) <= settings.MaxValueBytes:
		return nil // what is taken away need not be there, nor be valid
	}
	if err := r.check(edit.Name, edit.Value); err != nil {
		return apierr.New(r.code, "%v", err)
	}
	return nil
}

// conflictsAfter finds the settings of a topic that would contradict one another even
// with the wrong edits mended. Where no edit is wrong, the metadata's apply finds them.
func (a *Admin) conflictsAfter(c meta.ConfigChange, problems settings.Problems) settings.Problems {
	topic := a.cluster.Image().Topic(c.Resource.Name)
	if c.Resource.Kind != meta.TopicResource || topic == nil || problems.Full() {
		return nil
	}
	return settings.TopicConflicts(applyEdits(topic.Settings, c))
}

// checkGroupBounds holds a group's settings to this node's bounds. Those may differ
// from node to node, so the metadata's apply cannot.
func (a *Admin) checkGroupBounds(c meta.ConfigChange) error {
	if err := a.settings.CheckGroupSettings(applyEdits(a.cluster.Image().GroupSettings[c.Resource.Name], c)); err != nil {
		return apierr.New(kerr.InvalidConfig, "%v", err)
	}
	return nil
}

// applyEdits gives a resource's settings as they would be after the edits. It is wrong for
// lists, on which no bound and no conflict depends.
func applyEdits(current map[string]string, c meta.ConfigChange) map[string]string {
	values := map[string]string{}
	if !c.Replace {
		maps.Copy(values, current)
	}
	for _, edit := range c.Edits {
		if values[edit.Name] = edit.Value; edit.Op == meta.Delete {
			delete(values, edit.Name)
		}
	}
	return values
}

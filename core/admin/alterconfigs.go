package admin

import (
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/meta"
	"quipu/core/refusal"
	"quipu/core/settings"
	"quipu/core/wire"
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

// IncrementalAlterConfigs sets, deletes, appends to and subtracts from single settings.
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
			a.member.Configure(configuration, timeout, done)
		}
	}, func(outcomes []error) {
		results := make([]kmsg.IncrementalAlterConfigsResponseResource, len(outcomes))
		for i, err := range outcomes {
			results[i] = kmsg.IncrementalAlterConfigsResponseResource{
				ResourceType: alterations[i].kind, ResourceName: alterations[i].name, ErrorCode: refusal.Code(err), ErrorMessage: refusal.Message(err),
			}
		}
		done(results)
	})
}

// configurationFrom checks an alteration, so that what cannot succeed never
// reaches the Raft log.
func (a *Admin) configurationFrom(alter alteration) (meta.Configuration, error) {
	resource, err := a.resource(alter.resourceName)
	c := meta.Configuration{Resource: resource, Replace: alter.replace, ValidateOnly: alter.validateOnly}
	if alter.kind == kmsg.ConfigResourceTypeTopic && alter.name == "" {
		return c, refusal.New(kerr.InvalidRequest, "a topic needs a name: the defaults for all topics are the brokers' settings")
	}
	if err != nil {
		return c, err
	}
	if c.Edits, err = editsFrom(alter.edits, rulesFor[resource.Kind]); err != nil {
		return c, err
	}
	switch {
	case resource.Kind == meta.TopicResource && meta.IsInternal(resource.Name):
		err = keepPinned(&c)
	case resource.Kind == meta.GroupResource:
		err = a.checkGroupBounds(c)
	}
	return c, err
}

// rules says which settings a kind of resource takes.
type rules struct {
	find  func(name string) (*settings.Setting, error)
	check func(name, value string) error
	// code is for a bad name or value. Kafka's differs by kind.
	code *kerr.Error
}

var rulesFor = map[meta.ResourceKind]rules{
	meta.TopicResource:   {settings.Topics.Find, settings.CheckTopic, kerr.InvalidConfig},
	meta.GroupResource:   {settings.Groups.Find, settings.Groups.Check, kerr.InvalidConfig},
	meta.ClusterResource: {settings.Nodes.Find, settings.CheckClusterDefault, kerr.InvalidRequest},
	meta.NodeResource:    {settings.Nodes.Find, settings.CheckNodeOverride, kerr.InvalidRequest},
}

func editsFrom(configs []kmsg.IncrementalAlterConfigsRequestResourceConfig, r rules) ([]meta.Edit, error) {
	var edits []meta.Edit
	seen := map[string]bool{}
	for _, config := range configs {
		if seen[config.Name] {
			return nil, errRepeated("setting")
		}
		seen[config.Name] = true
		edit := meta.Edit{Op: meta.Operation(config.Op), Name: config.Name}
		if edit.Op == meta.Delete {
			// Tools tidy up settings that they never set, known here or not.
			if _, err := r.find(edit.Name); err == nil {
				edits = append(edits, edit)
			}
			continue
		}
		if config.Value == nil {
			return nil, refusal.New(kerr.InvalidRequest, "setting %.80q has no value", config.Name)
		}
		edit.Value = *config.Value
		if err := r.checkEdit(edit); err != nil {
			return nil, err
		}
		edits = append(edits, edit)
	}
	return edits, nil
}

func (r rules) checkEdit(edit meta.Edit) error {
	setting, err := r.find(edit.Name)
	switch {
	case edit.Op < meta.Set || edit.Op > meta.Subtract:
		return refusal.New(kerr.InvalidRequest, "there is no operation %d", edit.Op)
	case err != nil:
		return refusal.New(kerr.InvalidConfig, "%v", err)
	case edit.Op != meta.Set && setting.Values.Type != settings.List:
		return refusal.New(kerr.InvalidConfig, "%s is not a list, so it can only be set or deleted", edit.Name)
	case edit.Op == meta.Subtract && len(edit.Value) <= settings.MaxValueBytes:
		return nil // what is taken away need not be there, nor be valid
	}
	if err := r.check(edit.Name, edit.Value); err != nil {
		return refusal.New(r.code, "%v", err)
	}
	return nil
}

// checkGroupBounds holds a group's settings to this node's bounds. Those may differ
// from node to node, so the metadata's apply cannot. None of the settings is a list.
func (a *Admin) checkGroupBounds(c meta.Configuration) error {
	values := map[string]string{}
	if !c.Replace {
		maps.Copy(values, a.member.Image().Groups[c.Resource.Name])
	}
	for _, edit := range c.Edits {
		if values[edit.Name] = edit.Value; edit.Op == meta.Delete {
			delete(values, edit.Name)
		}
	}
	if err := a.settings.CheckGroupSettings(values); err != nil {
		return refusal.New(kerr.InvalidConfig, "%v", err)
	}
	return nil
}

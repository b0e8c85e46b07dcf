package docs_test

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"quipu/core/base/settings"
)

func code(words ...string) string {
	if len(words) == 0 {
		return ""
	}
	return "`" + strings.Join(words, "`, `") + "`"
}

func defaultOf(s *settings.Setting) string {
	switch s.Default {
	case "":
		return "unset"
	case strconv.FormatInt(settings.Never, 10):
		return "no limit"
	}
	return s.Default
}

// ownNodeSettings leaves out those that only give topics and groups their defaults.
func ownNodeSettings() []*settings.Setting {
	var defaults []string
	for _, s := range slices.Concat(settings.Topics.All(), settings.Groups.All()) {
		defaults = append(defaults, s.NodeNames...)
	}
	return slices.DeleteFunc(slices.Clone(settings.Nodes.All()), func(s *settings.Setting) bool { return slices.Contains(defaults, s.Name) })
}

func TestTheSettingsPageListsEverySetting(t *testing.T) {
	defaultOnly := table{{"Setting", "Of a", "Default", "Why"}}
	refused := table{{"Setting", "Of a", "Why"}}
	noEffect := table{{"Setting", "Of a", "Default", "Values", "Why"}}
	tuning := map[string][]string{} // a node's own, by reason
	for _, kind := range []struct {
		name string
		all  []*settings.Setting
	}{{"topic", settings.Topics.All()}, {"group", settings.Groups.All()}, {"node", ownNodeSettings()}} {
		honoured := table{{"Setting", "Default", "Values", "What it does"}}
		for _, s := range kind.all {
			name := code(s.Name)
			if len(s.NodeNames) > 0 && s.NodeNames[0] != s.Name {
				name += "<br>node: " + code(s.NodeNames...)
			}
			if kind.name == "node" && s.Scope != settings.AtStart {
				name += " (live)"
			}
			values := strings.TrimPrefix(strings.TrimPrefix(s.Values.Description, "a whole number from "), "one of ")
			switch s.Support {
			case settings.Honoured:
				honoured = append(honoured, []string{name, defaultOf(s), values, s.Doc})
			case settings.NoEffect:
				if kind.name == "node" {
					tuning[s.Doc] = append(tuning[s.Doc], name)
				} else {
					noEffect = append(noEffect, []string{name, kind.name, defaultOf(s), values, s.Doc})
				}
			case settings.DefaultOnly:
				defaultOnly = append(defaultOnly, []string{name, kind.name, defaultOf(s), s.Doc})
			case settings.Refused:
				refused = append(refused, []string{name, kind.name, s.Doc})
			}
		}
		checkTable(t, "settings.md", kind.name, honoured)
	}
	byReason := table{{"Why", "Settings"}}
	for _, why := range slices.Sorted(maps.Keys(tuning)) {
		byReason = append(byReason, []string{why, strings.Join(tuning[why], ", ")})
	}
	checkTable(t, "settings.md", "no effect", noEffect)
	checkTable(t, "settings.md", "no effect on a node", byReason)
	checkTable(t, "settings.md", "default only", defaultOnly)
	checkTable(t, "settings.md", "refused", refused)
}

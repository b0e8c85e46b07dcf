package image

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/settings"
)

// checkImportSettings holds a topic's new settings to the course of an import. An importer decides on what it has
// read a moment before, so only this record can keep it from closing a topic that a cutover has just opened, or from
// claiming one that another has. And a tool that replaces all the settings that it knows must not open a topic by the way.
func checkImportSettings(topic string, before, after map[string]string, replaced bool) error {
	for _, name := range []string{settings.ImportState, settings.ImportSource} {
		if _, named := after[name]; replaced && !named && before[name] != "" {
			after[name] = before[name]
		}
	}
	switch source := before[settings.ImportSource]; {
	case source == "" || after[settings.ImportState] == "":
	case before[settings.ImportState] == "":
		return apierr.New(kerr.InvalidConfig, "the import into topic %q has ended, and cannot begin again: delete the topic to copy it anew", topic)
	case after[settings.ImportSource] != source:
		return apierr.New(kerr.InvalidConfig, "topic %q is being filled from %s, and cannot be given another source", topic, source)
	}
	return nil
}

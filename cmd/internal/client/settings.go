package client

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"

	"quipu/cmd/internal/exit"
)

// ParseSettings reads the values of --set.
func ParseSettings(pairs []string) (map[string]*string, error) {
	settings := make(map[string]*string)
	for _, pair := range pairs {
		name, value, found := strings.Cut(pair, "=")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		if !found || name == "" {
			return nil, exit.Usage(fmt.Errorf("--set %q is not key=value, such as retention.ms=86400000", pair))
		}
		if _, repeated := settings[name]; repeated {
			return nil, exit.Usage(fmt.Errorf("--set names %s twice", name))
		}
		settings[name] = &value
	}
	return settings, nil
}

// SettingEdits returns the changes that --set and --unset ask for, for the broker and in words.
func SettingEdits(set, unset []string) (edits []kadm.AlterConfig, words []string, err error) {
	settings, err := ParseSettings(set)
	if err != nil {
		return nil, nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		edits = append(edits, kadm.AlterConfig{Op: kadm.SetConfig, Name: name, Value: settings[name]})
		words = append(words, name+"="+*settings[name])
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(unset))) {
		if name = strings.TrimSpace(name); settings[name] != nil {
			return nil, nil, exit.Usage(fmt.Errorf("%s is in both --set and --unset", name))
		}
		edits = append(edits, kadm.AlterConfig{Op: kadm.DeleteConfig, Name: name})
		words = append(words, name+" back to its default")
	}
	return edits, words, nil
}

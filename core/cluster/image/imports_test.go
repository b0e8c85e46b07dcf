package image

import (
	"maps"
	"testing"

	"quipu/core/base/settings"
)

func TestAnImportKeepsItsSourceAndNeverBeginsAgain(t *testing.T) {
	of := func(state, source string) map[string]string {
		values := map[string]string{settings.ImportState: state, settings.ImportSource: source}
		maps.DeleteFunc(values, func(_, value string) bool { return value == "" })
		return values
	}
	for name, c := range map[string]struct {
		before, after map[string]string
		replaced      bool
		want          map[string]string // nil if it is refused
	}{
		"an empty topic is claimed":   {of("", ""), of("importing", "a"), false, of("importing", "a")},
		"a cutover is taken back":     {of("cutover", "a"), of("importing", "a"), false, of("importing", "a")},
		"it is opened":                {of("cutover", "a"), of("", "a"), false, of("", "a")},
		"a tool replaces all":         {of("importing", "a"), of("", ""), true, of("importing", "a")},
		"a late request closes it":    {of("", "a"), of("importing", "a"), false, nil},
		"a second importer claims it": {of("importing", "a"), of("importing", "b"), false, nil},
	} {
		if err := checkImportSettings("t", c.before, c.after, c.replaced); (err != nil) != (c.want == nil) || err == nil && !maps.Equal(c.after, c.want) {
			t.Errorf("%s: got %v, %v", name, c.after, err)
		}
	}
}

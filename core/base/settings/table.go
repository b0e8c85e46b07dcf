package settings

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"quipu/core/base/assert"
	"quipu/core/base/feature"
)

// Support says what Quipu does with a setting.
type Support int8

const (
	// Honoured settings do what their description says.
	Honoured Support = iota
	// NoEffect settings only tune something that Quipu does in another way, or not at
	// all. They are checked, stored and shown, and change nothing.
	NoEffect
	// DefaultOnly settings are taken at their default, and refused otherwise.
	DefaultOnly
	// Refused settings are known by name only, so as to give a reason.
	Refused
)

// Setting describes one setting.
type Setting struct {
	Name   string
	Values Values
	// Default is empty for a setting that is unset until someone sets it.
	Default string
	Support Support
	// Doc says what an honoured setting does, or why another is not honoured.
	Doc string
	// NodeNames are the node settings that give a topic's or a group's setting
	// its default. The first that is set counts.
	NodeNames []string
	// Scope says where a node setting can be changed while the node runs.
	Scope Scope
	// Since is the feature level from which a cluster can store the setting, or 0 for any.
	Since feature.Level
	// AnyValueSince is the level below which a cluster can store only the default, or 0.
	AnyValueSince feature.Level
	// Internal settings are described only where they are set, as in Kafka.
	Internal bool
}

// Scope says where a node setting can be set, besides at the node's start.
type Scope int8

const (
	// AtStart settings need a restart.
	AtStart Scope = iota
	// ClusterWide settings change live, but only for all nodes together, since
	// the controller and the leaders must agree on them.
	ClusterWide
	// PerNode settings change live, for the cluster or for one node.
	PerNode
)

// canonical checks a value, and returns its usual spelling.
func (s *Setting) canonical(value string) (string, error) {
	if s.Support == Refused {
		return "", fmt.Errorf("%s cannot be set: %s", s.Name, s.Doc)
	}
	if len(value) > s.maxBytes() {
		return "", fmt.Errorf("the value of %s has %d bytes, and the limit is %d", s.Name, len(value), s.maxBytes())
	}
	usual, ok := s.Values.canonical(strings.TrimSpace(value))
	if !ok {
		return "", fmt.Errorf("%s must be %s, not %.80q", s.Name, s.Values.Description, value)
	}
	if s.Support == DefaultOnly && !s.isDefault(usual) {
		return "", fmt.Errorf("%s can only be its default, %q: %s", s.Name, s.Default, s.Doc)
	}
	return usual, nil
}

// isDefault takes a value in its usual spelling. A list may be in any order.
func (s *Setting) isDefault(usual string) bool {
	if s.Values.Type == List {
		return slices.Equal(slices.Sorted(slices.Values(Items(usual))), slices.Sorted(slices.Values(Items(s.Default))))
	}
	return usual == s.Default
}

// row is a line of a table: a setting, and its place in the resolved struct T.
type row[T any] struct {
	Setting
	// field returns a pointer to the field, or a func(string) that fills it. It
	// is nil for a setting that is not honoured, is read from the metadata alone, or makes up the listeners.
	field func(*T) any
}

func honoured[T any](name string, values Values, byDefault string, field func(*T) any, doc string) row[T] {
	return row[T]{Setting{Name: name, Values: values, Default: byDefault, Doc: doc}, field}
}

// noEffect makes a row that the first release refused, or did not know.
func noEffect[T any](name string, values Values, byDefault, why string) row[T] {
	return row[T]{Setting: Setting{Name: name, Values: values, Default: byDefault, Support: NoEffect, Doc: why, Since: feature.Durability}}
}

func defaultOnly[T any](name string, values Values, byDefault, why string) row[T] {
	return row[T]{Setting: Setting{Name: name, Values: values, Default: byDefault, Support: DefaultOnly, Doc: why}}
}

func refused[T any](name, why string) row[T] {
	return row[T]{Setting: Setting{Name: name, Support: Refused, Doc: why}}
}

// from names the node settings that give the row its default.
func (r row[T]) from(nodeNames ...string) row[T] {
	r.NodeNames = nodeNames
	return r
}

// within says where the row, or the first of its node settings, changes live.
func (r row[T]) within(scope Scope) row[T] {
	r.Scope = scope
	return r
}

// since names the feature level that brought the row.
func (r row[T]) since(level feature.Level) row[T] {
	r.Since = level
	return r
}

// onceDefaultOnly says that the first release took the row, but only at its default.
func (r row[T]) onceDefaultOnly() row[T] { return r.defaultOnlyBelow(feature.Durability) }

// defaultOnlyBelow says that every release takes the row, but those before a level only at its default.
func (r row[T]) defaultOnlyBelow(level feature.Level) row[T] {
	r.Since, r.AnyValueSince = 0, level
	return r
}

func (r row[T]) internal() row[T] {
	r.Internal = true
	return r
}

// longestDuration stands for "never". Unlike the largest Duration, it can be
// added to a time without overflow.
const longestDuration = 100 * 365 * 24 * time.Hour

// unit is the unit of time that a setting's name ends in.
func unit(name string) time.Duration {
	switch name[strings.LastIndexByte(name, '.')+1:] {
	case "hours":
		return time.Hour
	case "minutes":
		return time.Minute
	case "seconds":
		return time.Second
	}
	return time.Millisecond
}

// assign stores a canonical value, which therefore parses. An unset one gives zero.
func (r *row[T]) assign(into *T, value string) {
	number, _ := strconv.ParseInt(value, 10, 64)
	switch field := r.field(into).(type) {
	case *int:
		*field = int(min(number, math.MaxInt))
	case *int64:
		*field = number
	case *time.Duration:
		*field = time.Duration(min(number, int64(longestDuration/unit(r.Name)))) * unit(r.Name)
	case *float64:
		*field, _ = strconv.ParseFloat(value, 64)
	case *bool:
		*field = value == "true"
	case *string:
		*field = value
	case func(string):
		field(value)
	default:
		assert.Failf("settings: %s is kept in a field of type %T", r.Name, field)
	}
}

// Table lists the settings of one kind of thing, which resolve to a T.
type Table[T any] struct {
	kind   string
	rows   []row[T]
	sorted []*Setting
	byName map[string]*Setting
	// families are the refused rows whose names end in ".*", and stand for all that begin so.
	families []*Setting
}

func newTable[T any](kind string, rows []row[T]) *Table[T] {
	t := &Table[T]{kind: kind, rows: rows, byName: map[string]*Setting{}}
	for i := range rows {
		if t.byName[rows[i].Name] != nil {
			assert.Failf("settings: %s is listed twice", rows[i].Name)
		}
		t.byName[rows[i].Name] = &rows[i].Setting
		if strings.HasSuffix(rows[i].Name, ".*") && rows[i].Support == Refused {
			t.families = append(t.families, &rows[i].Setting)
		}
	}
	t.sorted = slices.SortedFunc(maps.Values(t.byName), func(a, b *Setting) int { return strings.Compare(a.Name, b.Name) })
	return t
}

// All lists the table's settings by name. The caller must not change them.
func (t *Table[T]) All() []*Setting { return t.sorted }

// Has reports whether the table has a row of that name.
func (t *Table[T]) Has(name string) bool { return t.byName[name] != nil }

// Find returns the named setting, or an [*UnknownError].
func (t *Table[T]) Find(name string) (*Setting, error) {
	if strings.HasPrefix(name, listenerPrefix) && t.Has(listenerPrefix+"*") {
		return t.findPrefixed(name)
	}
	if setting := t.lookUp(name); setting != nil {
		return setting, nil
	}
	return nil, &UnknownError{Kind: t.kind, Name: name, Nearest: nearest(name, t.All())}
}

// lookUp gives the setting of that name, or nil.
func (t *Table[T]) lookUp(name string) *Setting {
	if setting := t.byName[name]; setting != nil {
		return setting
	}
	for _, family := range t.families {
		if strings.HasPrefix(name, strings.TrimSuffix(family.Name, "*")) {
			return &Setting{Name: fmt.Sprintf("%.200s", name), Support: Refused, Doc: family.Doc}
		}
	}
	return nil
}

// Check says why the named setting cannot have the value, if it cannot.
func (t *Table[T]) Check(name, value string) error {
	setting, err := t.Find(name)
	if err == nil {
		_, err = setting.canonical(value)
	}
	return err
}

// Same reports whether two values of the named setting are spellings of one.
func (t *Table[T]) Same(name, a, b string) bool {
	if setting := t.byName[name]; setting != nil && a != b {
		a, errA := setting.canonical(a)
		b, errB := setting.canonical(b)
		return errA == nil && errB == nil && a == b
	}
	return a == b
}

// Level is the feature level that a cluster needs to store a value that has passed
// Check. A release that does not know that level refuses the value, and all nodes
// must give a metadata record the same verdict.
func (t *Table[T]) Level(name, value string) feature.Level {
	s := t.byName[name]
	if usual, _ := s.canonical(value); !s.isDefault(usual) {
		return max(s.Since, s.AnyValueSince).OrInitial()
	}
	return s.Since.OrInitial()
}

// checkEach checks each value alone, in order of name.
func checkEach(values map[string]string, check func(name, value string) error) (problems Problems) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if problems.Add(check(name, values[name]), name); problems.Full() {
			break
		}
	}
	return problems
}

// keepRealConflicts keeps the conflicts whose settings all have valid values. A value that
// is not valid resolves as if it were unset, so a conflict with it may be no real one.
func (t *Table[T]) keepRealConflicts(values map[string]string, conflicts Problems) Problems {
	return slices.DeleteFunc(conflicts, func(conflict Problem) bool {
		return slices.ContainsFunc(conflict.Names, func(name string) bool {
			value, set := values[name]
			return set && t.Check(name, value) != nil
		})
	})
}

// resolve gives each setting the value that is in force.
func (t *Table[T]) resolve(layers Layers) *T {
	resolved := new(T)
	for i := range t.rows {
		if r := &t.rows[i]; r.field != nil {
			r.assign(resolved, layers.Value(&r.Setting))
		}
	}
	return resolved
}

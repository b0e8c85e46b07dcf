package settings

import (
	"iter"
	"strconv"
	"time"
)

// Source says where a value was set, numbered as on Kafka's wire.
type Source int8

// The places where a value can be set.
const (
	FromTopic   Source = 1
	FromNode    Source = 2
	FromCluster Source = 3
	FromStart   Source = 4
	FromDefault Source = 5
	FromGroup   Source = 8
)

// Layer is the values that were set in one place.
type Layer struct {
	Source Source
	Values map[string]string
}

// Layers lists the places that can give a setting its value, strongest first.
type Layers []Layer

// Origin is one value that was given to a setting, under the name and in the
// unit in which it was given.
type Origin struct {
	Name, Value string
	Source      Source
}

// Origins yields every value that the setting has been given, strongest first,
// and last its default, if it has one.
//
// A stored value that does not pass its check is skipped. Only a later release,
// in the same cluster during an upgrade, can have stored one.
func (l Layers) Origins(s *Setting) iter.Seq[Origin] {
	return func(yield func(Origin) bool) {
		for _, layer := range l {
			for _, given := range s.spellings(layer.Source) {
				value, set := layer.Values[given.Name]
				if !set {
					continue
				}
				value, err := given.canonical(value)
				if err == nil && !yield(Origin{given.Name, value, layer.Source}) {
					return
				}
			}
		}
		if s.Default != "" {
			yield(Origin{s.spellings(FromDefault)[0].Name, s.Default, FromDefault})
		}
	}
}

// spellings lists the settings that stand for s in a place.
func (s *Setting) spellings(place Source) []*Setting {
	if place == FromTopic || place == FromGroup || len(s.NodeNames) == 0 {
		return []*Setting{s}
	}
	spellings := make([]*Setting, len(s.NodeNames))
	for i, name := range s.NodeNames {
		spellings[i] = Nodes.byName[name]
	}
	return spellings
}

// Value returns the value in force, or "" if the setting has none.
func (l Layers) Value(s *Setting) string {
	for origin := range l.Origins(s) {
		return origin.In(s)
	}
	return ""
}

// In gives the value in the unit of the setting that it stands for.
func (o Origin) In(s *Setting) string {
	if o.Name == s.Name || unit(o.Name) == time.Millisecond {
		return o.Value
	}
	// Hours and minutes are Ints, so this cannot overflow. -1 means "for ever" in any unit.
	number, _ := strconv.ParseInt(o.Value, 10, 64)
	return strconv.FormatInt(max(number*unit(o.Name).Milliseconds(), -1), 10)
}

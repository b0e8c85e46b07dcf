package operator

import (
	"reflect"
	"strings"
	"sync"

	"quipu/sim/cluster"
)

// Search goes through all that a broker's fields lead to, but for functions and bytes. It gives the
// path of fields to a value that is wanted, or "". It does not go into the fields named in skipped, as TYPE.FIELD.
func Search(n *cluster.Node, wanted func(reflect.Value) bool, skipped map[string]bool) string {
	s := search{wanted: wanted, skipped: skipped, seen: map[visited]bool{}}
	path, _ := s.visit(reflect.ValueOf(n.Broker()))
	return strings.TrimPrefix(path, ".")
}

type search struct {
	wanted  func(reflect.Value) bool
	skipped map[string]bool
	seen    map[visited]bool
}

type visited struct {
	at uintptr
	as reflect.Type
}

func (s *search) visit(v reflect.Value) (path string, found bool) {
	if !v.IsValid() {
		return "", false
	} else if s.wanted(v) {
		return "", true
	}
	switch v.Kind() {
	case reflect.Pointer, reflect.Map:
		key := visited{v.Pointer(), v.Type()}
		if v.IsNil() || s.seen[key] {
			return "", false
		} else if s.seen[key] = true; v.Kind() == reflect.Pointer {
			return s.visit(v.Elem())
		}
		for entries := v.MapRange(); !found && entries.Next(); {
			if path, found = s.visit(entries.Key()); !found {
				path, found = s.visit(entries.Value())
			}
		}
	case reflect.Interface:
		return s.visit(v.Elem())
	case reflect.Slice, reflect.Array:
		for i := 0; v.Type().Elem().Kind() > reflect.Complex128 && i < v.Len() && !found; i++ {
			path, found = s.visit(v.Index(i))
		}
	case reflect.Struct:
		for _, field := range fieldsOf(v.Type()) {
			if s.skipped[field.name] {
				continue
			} else if path, found = s.visit(v.Field(field.index)); found {
				return "." + field.name[strings.IndexByte(field.name, '.')+1:] + path, true
			}
		}
	}
	return path, found
}

type field struct {
	index int
	name  string
}

var knownFields sync.Map

// fieldsOf lists the fields that may lead somewhere, if the type is one of the broker's own or a list's.
func fieldsOf(t reflect.Type) (fields []field) {
	if known, ok := knownFields.Load(t); ok {
		return known.([]field)
	}
	for i := 0; i < t.NumField() && (strings.HasPrefix(t.PkgPath(), "quipu/core") || t.PkgPath() == "container/list" || t.Name() == ""); i++ {
		if f := t.Field(i); f.Type.Kind() > reflect.Complex128 && f.Type.Kind() != reflect.Func {
			name, _, _ := strings.Cut(t.Name(), "[")
			fields = append(fields, field{i, name + "." + f.Name})
		}
	}
	knownFields.Store(t, fields)
	return fields
}

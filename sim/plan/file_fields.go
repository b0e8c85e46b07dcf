package plan

import (
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// A plan's file gives most fields as name=value, under the names of their JSON
// tags, so a new field in a plan needs no code here. A value that is more than a
// word or a list of words is written as JSON, in quotes.

type field struct {
	name     string
	optional bool
	value    reflect.Value
}

// fieldsOf lists the fields of a struct, but for those named.
func fieldsOf(pointer any, except ...string) (fields []field) {
	for f, value := range reflect.ValueOf(pointer).Elem().Fields() {
		name, option, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name = cmp.Or(name, f.Name); f.IsExported() && name != "-" && !slices.Contains(except, name) {
			fields = append(fields, field{name, option != "", value})
		}
	}
	return fields
}

// isWord is true of numbers, times, flags and strings.
func isWord(t reflect.Type) bool {
	zero := reflect.Zero(t)
	return zero.CanInt() || zero.CanUint() || t.Kind() == reflect.String || t.Kind() == reflect.Bool
}

func isList(t reflect.Type) bool { return t.Kind() == reflect.Slice && isWord(t.Elem()) }

// formatFields writes each field after a space.
func formatFields(fields []field) string {
	var text strings.Builder
	for _, f := range fields {
		if !f.optional || !f.value.IsZero() {
			fmt.Fprintf(&text, " %s=%s", f.name, quoteIfNeeded(formatValue(f.value)))
		}
	}
	return text.String()
}

func formatValue(v reflect.Value) string {
	switch {
	case isWord(v.Type()):
		return fmt.Sprint(v)
	case isList(v.Type()):
		items := make([]string, v.Len())
		for i := range items {
			items[i] = formatValue(v.Index(i))
		}
		return strings.Join(items, ",")
	}
	text, _ := json.Marshal(v.Interface()) // A plan is plain data.
	return string(text)
}

func formatMap[V any](m map[string]V) (words []string) {
	for _, name := range slices.Sorted(maps.Keys(m)) {
		words = append(words, quoteIfNeeded(name)+"="+quoteIfNeeded(fmt.Sprint(m[name])))
	}
	return words
}

// parseFields reads what [formatFields] wrote.
func parseFields(fields []field, words []string) error {
	given := map[string]string{}
	if err := parseMap(&given, words); err != nil {
		return err
	}
	var names []string
	for _, f := range fields {
		if text, ok := given[f.name]; ok {
			if err := parseInto(f.value, text); err != nil {
				return fmt.Errorf("%s: %w", f.name, err)
			}
		}
		names = append(names, f.name)
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if !slices.Contains(names, name) {
			return fmt.Errorf("%q is not one of %s", name, strings.Join(names, ", "))
		}
	}
	return nil
}

// parseMap reads what [formatMap] wrote.
func parseMap[V any](m *map[string]V, words []string) error {
	for _, word := range words {
		name, text, ok := strings.Cut(word, "=")
		if !ok {
			return fmt.Errorf("%q is not of the form name=value", word)
		}
		if _, twice := (*m)[name]; twice {
			return fmt.Errorf("%q is given twice", name)
		}
		var value V
		if err := parseInto(reflect.ValueOf(&value).Elem(), text); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if *m == nil {
			*m = map[string]V{}
		}
		(*m)[name] = value
	}
	return nil
}

func parseInto(v reflect.Value, text string) error {
	if u, ok := v.Addr().Interface().(encoding.TextUnmarshaler); ok {
		return u.UnmarshalText([]byte(text))
	}
	switch {
	case v.Kind() == reflect.String:
		v.SetString(text)
	case isList(v.Type()):
		for _, item := range strings.FieldsFunc(text, func(r rune) bool { return r == ',' }) {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			if err := parseInto(v.Index(v.Len()-1), item); err != nil {
				return err
			}
		}
	case v.Kind() == reflect.Bool:
		if text != "true" && text != "false" {
			return fmt.Errorf("%q is neither true nor false", text)
		}
		v.SetBool(text == "true")
	case v.CanInt():
		n, err := strconv.ParseInt(text, 10, v.Type().Bits())
		if err != nil {
			return fmt.Errorf("%q is not a whole number of %d bits", text, v.Type().Bits())
		}
		v.SetInt(n)
	case v.CanUint():
		n, err := strconv.ParseUint(text, 10, v.Type().Bits())
		if err != nil {
			return fmt.Errorf("%q is not a whole number from 0 up, of %d bits", text, v.Type().Bits())
		}
		v.SetUint(n)
	default:
		return json.Unmarshal([]byte(text), v.Addr().Interface())
	}
	return nil
}

// quoteIfNeeded puts text in quotes if [splitWords] would not otherwise give it back.
func quoteIfNeeded(text string) string {
	inQuotes := strconv.Quote(text)
	if text == "" || inQuotes != `"`+text+`"` || strings.ContainsAny(text, " #") || strings.TrimRight(text, ",:") != text {
		return inQuotes
	}
	return text
}

// splitWords splits a line at spaces, up to a comment. Quotes are as in Go. A
// comma or colon at the end of a word is only there for the reader.
func splitWords(line string) (words []string, err error) {
	for {
		if line = strings.TrimLeftFunc(line, unicode.IsSpace); line == "" || line[0] == '#' {
			return words, nil
		}
		var word strings.Builder
		for {
			end := strings.IndexFunc(line, func(r rune) bool { return r == '"' || unicode.IsSpace(r) })
			if end < 0 {
				end = len(line)
			}
			plain := line[:end]
			if line = line[end:]; !strings.HasPrefix(line, `"`) {
				word.WriteString(strings.TrimRight(plain, ",:"))
				break
			}
			inQuotes, err := strconv.QuotedPrefix(line)
			if err != nil {
				return nil, errors.New("a quotation is not closed, or has a wrong backslash")
			}
			text, _ := strconv.Unquote(inQuotes) // QuotedPrefix has checked it.
			word.WriteString(plain + text)
			line = line[len(inQuotes):]
		}
		words = append(words, word.String())
	}
}

package audit

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/settings"
)

// leftOut are the fields that say nothing of a change. An error's message may quote a value, and tagged fields may hold credentials.
var leftOut = []string{"Version", "UnknownTags", "TimeoutMillis", "ThrottleMillis", "ErrorMessage"}

// field is one of a struct's that is described.
type field struct {
	index int
	name  string
	// key is the name in JSON, with its quotes and colon.
	key string
}

// layouts keeps the described fields of each type that has been met.
type layouts map[reflect.Type][]field

func (l layouts) fields(t reflect.Type) []field {
	fields, known := l[t]
	if known {
		return fields
	}
	wordStart := regexp.MustCompile(`([a-z])([A-Z])`)
	for i := range t.NumField() {
		f := t.Field(i)
		isBytes := f.Type.Kind() == reflect.Slice && f.Type.Elem().Kind() == reflect.Uint8 // salts, passwords and records
		allSettings := f.Name == "Configs" && strings.Contains(t.Name(), "Response")       // CreateTopics lists every default
		if f.IsExported() && !isBytes && !allSettings && !slices.Contains(leftOut, f.Name) {
			key := strings.ToLower(wordStart.ReplaceAllString(strings.Replace(f.Name, "ErrorCode", "Error", 1), "${1}_$2"))
			fields = append(fields, field{i, f.Name, `"` + key + `":`})
		}
	}
	l[t] = fields
	return fields
}

// description is a request or a response in JSON, without its empty fields.
type description struct {
	layouts     layouts
	skipRefused bool
	json        []byte
	truncated   bool
}

// describe takes a pointer to a struct. With skipRefused it leaves out the items of which nothing was done.
func (l layouts) describe(message any, skipRefused bool) description {
	d := description{layouts: l, skipRefused: skipRefused}
	d.add(reflect.ValueOf(message))
	return d
}

func (d *description) add(v reflect.Value) {
	switch v = reflect.Indirect(v); {
	case v.Kind() == reflect.Struct:
		d.addStruct(v)
	case v.Kind() == reflect.Slice:
		d.addList(v)
	case v.Kind() == reflect.String:
		d.addText(v.String())
	case v.Kind() == reflect.Array: // a topic's id, as Kafka prints it
		d.addText(base64.RawURLEncoding.EncodeToString(v.Bytes()))
	case v.CanInt() && v.Type().NumMethod() == 0:
		d.json = strconv.AppendInt(d.json, v.Int(), 10)
	case v.CanFloat() && !math.IsNaN(v.Float()) && !math.IsInf(v.Float(), 0):
		d.json = strconv.AppendFloat(d.json, v.Float(), 'f', -1, 64)
	case v.Kind() == reflect.Bool:
		d.json = strconv.AppendBool(d.json, v.Bool())
	default: // an enumeration, by its name
		d.addText(fmt.Sprint(v.Interface()))
	}
}

func (d *description) addText(text string) {
	quoted, _ := json.Marshal(Cut(text)) // any string can be encoded
	d.json = append(d.json, quoted...)
}

// separate puts a comma before any item but the first.
func (d *description) separate() {
	if last := d.json[len(d.json)-1]; last != '{' && last != '[' {
		d.json = append(d.json, ',')
	}
}

func (d *description) addList(list reflect.Value) {
	d.json = append(d.json, '[')
	for i := range list.Len() {
		if d.truncated = d.truncated || len(d.json) >= MaxDescriptionBytes; d.truncated {
			break
		}
		if item := list.Index(i); !d.skipRefused || d.layouts.tally(item).outcome() != Refused {
			d.separate()
			d.add(item)
		}
	}
	d.json = append(d.json, ']')
}

func (d *description) addStruct(v reflect.Value) {
	d.json = append(d.json, '{')
	var name string
	for _, f := range d.layouts.fields(v.Type()) {
		value := v.Field(f.index)
		isCode := strings.HasSuffix(f.name, "ErrorCode")
		if value.IsZero() && (isCode || !value.CanInt() && !value.CanFloat()) {
			continue
		}
		d.separate()
		d.json = append(d.json, f.key...)
		switch isText := reflect.Indirect(value).Kind() == reflect.String; {
		case isCode:
			d.addText(kerr.TypedErrorForCode(int16(value.Int())).Message)
		case isText && f.name == "Value" && !canBeSet(name):
			d.addText("(hidden)")
		case isText && f.name == "Name":
			name = reflect.Indirect(value).String()
			fallthrough
		default:
			d.add(value)
		}
	}
	d.json = append(d.json, '}')
}

// canBeSet reports whether a name is that of a setting which a request can change. None of those is
// a secret, but a value that is sent under another name, such as ssl.key.password, may be.
func canBeSet(name string) bool {
	if settings.Topics.Has(name) || settings.Groups.Has(name) {
		return true
	}
	if !settings.Nodes.Has(name) {
		return false
	}
	setting, _ := settings.Nodes.Find(name)
	return setting.Scope != settings.AtStart
}

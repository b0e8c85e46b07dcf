package conformance

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/assert"
)

// compare requires an answer to be the one wanted, in all the fields that its version has but for
// error messages. Lists of topics, partitions and the like may be in any order.
func (c *conn) compare(request kmsg.Request, got, want kmsg.Response) {
	c.result.Judged[kmsg.Key(request.Key())]++
	want.SetVersion(request.GetVersion())
	encoded := want.AppendTo(nil)
	if bytes.Equal(encoded, got.AppendTo(nil)) {
		return
	}
	want = request.ResponseKind()
	if err := want.ReadFrom(encoded); err != nil {
		assert.Failf("kmsg reads what it has written: %v", err)
	}
	if text := difference(reflect.ValueOf(got), reflect.ValueOf(want)); text != "" {
		c.wrong(request, "in an answer of %s v%d, %s", kmsg.NameForKey(request.Key()), request.GetVersion(), text[1:])
	}
}

// difference describes the first place at which two values differ, beginning with its path. It returns "" if there is none.
func difference(got, want reflect.Value) string {
	switch kind := got.Kind(); {
	case kind == reflect.Struct:
		return fieldDifference(got, want)
	case kind == reflect.Pointer && !got.IsNil() && !want.IsNil():
		return difference(got.Elem(), want.Elem())
	case kind == reflect.Slice && got.Len() != want.Len():
		return fmt.Sprintf(" has %d items, and should have %d: %.500s", got.Len(), want.Len(), fmt.Sprintf("%+v", got))
	case kind == reflect.Slice && got.Type().Elem().Kind() == reflect.Struct:
		return listDifference(got, want)
	case kind == reflect.Slice && got.Len() == 0, reflect.DeepEqual(got.Interface(), want.Interface()):
		return ""
	}
	return fmt.Sprintf(" is %v, and should be %v", printable(got), printable(want))
}

func printable(v reflect.Value) any {
	if v.Kind() == reflect.Pointer && !v.IsNil() {
		return v.Elem()
	}
	return v
}

func fieldDifference(got, want reflect.Value) string {
	for i := range got.NumField() {
		text := ""
		if kind := got.Field(i).Kind(); kind != reflect.Struct && kind != reflect.Slice && got.Field(i).Equal(want.Field(i)) {
			continue
		}
		name := got.Type().Field(i).Name
		switch name {
		case "ErrorMessage", "AcknowledgeErrorMessage", "UnknownTags":
		case "ErrorCode", "AcknowledgeErrorCode":
			text = fmt.Sprintf(" is %s, and should be %s", codeName(got.Field(i).Int()), codeName(want.Field(i).Int()))
		default:
			text = difference(got.Field(i), want.Field(i))
		}
		if text != "" {
			return "." + name + text
		}
	}
	return ""
}

func codeName(code int64) string {
	if code == 0 {
		return "NONE"
	}
	return kerr.TypedErrorForCode(int16(code)).Message
}

// ordered are the items that a client tells apart by their places in a list.
var ordered = []reflect.Type{
	reflect.TypeFor[kmsg.CreateACLsResponseResult](), reflect.TypeFor[kmsg.DeleteACLsResponseResult](),
	reflect.TypeFor[kmsg.DescribeConfigsResponseResourceConfigConfigSynonym](),
}

func listDifference(got, want reflect.Value) string {
	left := make([]int, want.Len()) // the wanted items that have no match yet
	for i := range left {
		left[i] = i
	}
	for i := range got.Len() {
		candidates := left
		if slices.Contains(ordered, got.Type().Elem()) {
			candidates = left[:1]
		}
		match := slices.IndexFunc(candidates, func(j int) bool { return difference(got.Index(i), want.Index(j)) == "" })
		if match < 0 { // An item's first field is most often its name.
			namesake := slices.IndexFunc(candidates, func(j int) bool { return difference(got.Index(i).Field(0), want.Index(j).Field(0)) == "" })
			return fmt.Sprintf("[%v]%s", printable(got.Index(i).Field(0)), difference(got.Index(i), want.Index(left[max(namesake, 0)])))
		}
		left = slices.Delete(left, match, match+1)
	}
	return ""
}

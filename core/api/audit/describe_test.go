package audit

import (
	"encoding/json"
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// fill gives every field a value, every list an item, and every byte slice a secret.
func fill(v reflect.Value, depth int) {
	switch {
	case !v.CanSet() || depth > 12:
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), depth+1)
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i), depth+1)
		}
	case v.Type() == reflect.TypeFor[[]byte]():
		v.SetBytes([]byte{251, 251, 251})
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), depth+1)
	case v.Kind() == reflect.Array:
		v.Index(0).SetUint(1)
	case v.Kind() == reflect.String:
		v.SetString("\"\n\xff")
	case v.CanInt():
		v.SetInt(-7)
	case v.CanFloat():
		v.SetFloat(math.NaN())
	}
}

func TestAnyOfKafkasMessagesIsDescribedAsJSONWithoutItsBytes(t *testing.T) {
	l := layouts{}
	for key := range int16(kmsg.MaxKey + 1) {
		if kmsg.RequestForKey(key) == nil {
			continue
		}
		for _, message := range []any{kmsg.RequestForKey(key), kmsg.ResponseForKey(key)} {
			fill(reflect.ValueOf(message).Elem(), 0)
			l.tally(reflect.ValueOf(message).Elem())
			if text := l.describe(message, true).json; !json.Valid(text) || strings.Contains(string(text), "251") || strings.Contains(string(text), "+/v7") {
				t.Errorf("%T is described as %s", message, text)
			}
		}
	}
}

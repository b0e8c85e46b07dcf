package errorcodes

import (
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Check returns an error if the response has, at whatever depth, an error code that table.go
// does not list for its API and version.
func Check(response kmsg.Response) (err error) {
	key, version := kmsg.Key(response.Key()), response.GetVersion()
	api, listed := expectedCodes[key]
	if !listed {
		return fmt.Errorf("a %s answer, and that API's error codes have not been compared with what clients do", key.Name())
	}
	eachErrorCode(reflect.ValueOf(response).Elem(), func(code int16) {
		if err == nil && code != 0 && !api.allows(kerr.TypedErrorForCode(code), version) {
			err = fmt.Errorf("a %s v%d answer with error %d, %s, which clients do not expect there", key.Name(), version, code, kerr.TypedErrorForCode(code).Message)
		}
	})
	return err
}

// All lists a response's error codes other than 0, at whatever depth.
func All(response kmsg.Response) (all []int16) {
	eachErrorCode(reflect.ValueOf(response).Elem(), func(code int16) {
		if code != 0 {
			all = append(all, code)
		}
	})
	return all
}

// codes is the errors that one API may give.
type codes struct {
	// handled are the codes on which clients go on by themselves: they retry, look for
	// another node, rejoin their group or bump their epoch.
	handled []*kerr.Error
	// reported are the codes that reach the application, and often end it. They are for
	// what a retry cannot fix, or else for an admin request.
	reported []*kerr.Error
	// since has the first version for each code that older clients do not know.
	since map[*kerr.Error]int16
}

func (c codes) allows(code *kerr.Error, version int16) bool {
	return (slices.Contains(c.handled, code) || slices.Contains(c.reported, code)) && version >= c.since[code]
}

// eachErrorCode visits every field named ErrorCode. That name is all that kmsg's response types share.
func eachErrorCode(v reflect.Value, visit func(int16)) {
	for _, i := range fieldsWithCodes(v.Type()) {
		switch field := v.Field(i); field.Kind() {
		case reflect.Slice:
			for j := range field.Len() {
				eachErrorCode(field.Index(j), visit)
			}
		default:
			visit(int16(field.Int()))
		}
	}
}

// codeFields caches fieldsWithCodes, which would otherwise take more time than the simulated brokers do.
var codeFields sync.Map

// fieldsWithCodes lists a struct's error codes, and its lists of structs that have some.
func fieldsWithCodes(t reflect.Type) (fields []int) {
	if cached, ok := codeFields.Load(t); ok {
		return cached.([]int)
	}
	for i := range t.NumField() {
		f := t.Field(i)
		if f.Name == "ErrorCode" || f.Type.Kind() == reflect.Slice && f.Type.Elem().Kind() == reflect.Struct && len(fieldsWithCodes(f.Type.Elem())) > 0 {
			fields = append(fields, i)
		}
	}
	codeFields.Store(t, fields)
	return fields
}

package operator

import (
	"reflect"
	"strings"

	"quipu/core/base/limit"
	"quipu/sim/cluster"
)

// Semaphore is one of a broker's, which is read by reflection so that a new one needs no listing here.
type Semaphore struct {
	// Name is the path of fields that leads to it.
	Name  string
	value reflect.Value
}

// Held is the weight that has been acquired and not released.
func (s Semaphore) Held() int64 { return s.value.FieldByName("held").Int() }

// Semaphores finds those that last as long as the broker: it follows fields, and no maps or slices.
func Semaphores(n *cluster.Node) (found []Semaphore) {
	seen := map[uintptr]bool{}
	var visit func(v reflect.Value, path []string)
	visit = func(v reflect.Value, path []string) {
		switch {
		case v.Kind() == reflect.Pointer && !v.IsNil() && !seen[v.Pointer()]:
			seen[v.Pointer()] = true
			visit(v.Elem(), path)
		case v.Type() == reflect.TypeFor[limit.Semaphore]():
			found = append(found, Semaphore{strings.Join(path, "."), v})
		case v.Kind() == reflect.Struct && strings.HasPrefix(v.Type().PkgPath(), "quipu/core"):
			for i := range v.NumField() {
				if field := v.Field(i); field.Kind() == reflect.Pointer || field.Kind() == reflect.Struct {
					visit(field, append(path, v.Type().Field(i).Name))
				}
			}
		}
	}
	visit(reflect.ValueOf(n.Broker()), nil)
	return found
}

package audit

import (
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
)

// inDoubt are the errors after which a change may have been made all the same.
var inDoubt = []int16{
	kerr.RequestTimedOut.Code, kerr.UnknownServerError.Code, kerr.KafkaStorageError.Code,
	kerr.NotCoordinator.Code, kerr.CoordinatorNotAvailable.Code, kerr.NotLeaderForPartition.Code,
}

// tally is what became of the parts of a request.
type tally struct{ done, refused, unknown bool }

// tally reads the error codes of a response, or of an item in one. A code of 0 counts only where no item below has its own.
func (l layouts) tally(v reflect.Value) (t tally) {
	if v.Kind() != reflect.Struct {
		return t
	}
	succeeded := false
	for _, f := range l.fields(v.Type()) {
		switch value := v.Field(f.index); {
		case f.name == "ErrorCode" && value.Int() != 0:
			doubt := slices.Contains(inDoubt, int16(value.Int()))
			return tally{refused: !doubt, unknown: doubt}
		case f.name == "ErrorCode":
			succeeded = true
		case value.Kind() == reflect.Slice:
			for i := range value.Len() {
				item := l.tally(value.Index(i))
				t = tally{t.done || item.done, t.refused || item.refused, t.unknown || item.unknown}
			}
		}
	}
	t.done = t.done || succeeded && t == tally{}
	return t
}

// outcome is empty if there was no error code at all.
func (t tally) outcome() string {
	switch {
	case t.unknown:
		return Unknown
	case t.done && t.refused:
		return Partial
	case t.done:
		return Done
	case t.refused:
		return Refused
	}
	return ""
}

package report

import (
	"reflect"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// ErrorCode is the first error in a reply of any API, at any depth, or 0.
func ErrorCode(response kmsg.Response) int16 { return errorCode(reflect.ValueOf(response)) }

package report

import (
	"fmt"
	"net"
	"reflect"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/world"
)

// RecordRequest records a request as it is sent, and gives the function to call with its response.
// It suits the Observe option of a simulated client.
func (r *Recorder) RecordRequest(from *world.Task, address string, request kmsg.Request) func(kmsg.Response, error) {
	lane := r.lane(from.Name(), &r.timeline.Clients)
	host, _, _ := net.SplitHostPort(address)
	i := len(lane.Spans)
	lane.Spans = append(lane.Spans, Span{Kind: Unanswered, From: from.Now(), To: stillOpen, Text: kmsg.NameForKey(request.Key()) + " to " + host})
	return func(response kmsg.Response, err error) {
		span := &lane.Spans[i]
		span.To = from.Now()
		if err != nil {
			span.Text += ": " + err.Error()
		} else if code := errorCode(reflect.ValueOf(response)); code != 0 {
			span.Kind, span.Text = Refused, span.Text+": "+kerr.TypedErrorForCode(code).Message
		} else {
			span.Kind, span.Text = Served, span.Text+describeOffset(response)
		}
	}
}

// errorCode finds the first error in an answer of any API, at any depth.
func errorCode(v reflect.Value) int16 {
	switch v = reflect.Indirect(v); v.Kind() {
	case reflect.Struct:
		if code := v.FieldByName("ErrorCode"); code.IsValid() && code.Int() != 0 {
			return int16(code.Int())
		}
		for i := range v.NumField() {
			if code := errorCode(v.Field(i)); code != 0 {
				return code
			}
		}
	case reflect.Slice:
		for i := 0; i < v.Len() && v.Type().Elem().Kind() == reflect.Struct; i++ {
			if code := errorCode(v.Index(i)); code != 0 {
				return code
			}
		}
	}
	return 0
}

// describeOffset gives the offset in an answer about the log, for its first partition.
func describeOffset(response kmsg.Response) string {
	switch r := response.(type) {
	case *kmsg.ProduceResponse:
		if len(r.Topics) > 0 && len(r.Topics[0].Partitions) > 0 {
			return fmt.Sprint(": offset ", r.Topics[0].Partitions[0].BaseOffset)
		}
	case *kmsg.FetchResponse:
		if len(r.Topics) > 0 && len(r.Topics[0].Partitions) > 0 {
			return fmt.Sprint(": watermark ", r.Topics[0].Partitions[0].HighWatermark)
		}
	case *kmsg.ListOffsetsResponse:
		if len(r.Topics) > 0 && len(r.Topics[0].Partitions) > 0 {
			return fmt.Sprint(": offset ", r.Topics[0].Partitions[0].Offset)
		}
	}
	return ""
}

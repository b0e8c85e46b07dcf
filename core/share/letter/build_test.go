package letter_test

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/core/coordinator/share/progress"
	"quipu/core/share/letter"
	"quipu/core/storage/record"
	"quipu/net/deadletter"
)

func TestALetterHasAWorkersHeadersAlsoIfItsRecordIsALetter(t *testing.T) {
	r := record.Record{Offset: 7, Timestamp: 1000, Key: []byte("k"), Headers: []record.RecordHeader{{Key: "own", Value: []byte("1")}, {Key: "own"}}}
	asClients := func(r record.Record) (headers []kgo.RecordHeader) {
		for _, h := range r.Headers {
			headers = append(headers, kgo.RecordHeader(h))
		}
		return headers
	}
	for _, topic := range []string{"orders", "dlq.first", "dlq.second"} {
		want := deadletter.New(&kgo.Record{Topic: topic, Partition: 2, Offset: int64(r.Offset), Timestamp: time.UnixMilli(r.Timestamp), Headers: asClients(r)}, "g", 3, "Offset rejected by client.")
		r = letter.New(r, letter.Source{Group: "g", Topic: topic, Partition: 2}, progress.State{Deliveries: 3, Cause: progress.Rejected}, true, r.Timestamp+1)
		if diff := cmp.Diff(want.Headers, asClients(r)); diff != "" || string(r.Key) != "k" || r.Value != nil {
			t.Errorf("from %s: %+v\n%s", topic, r, diff)
		}
	}
}

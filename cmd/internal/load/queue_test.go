package load

import (
	"fmt"
	"strings"
	"testing"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
)

func TestDeliveriesNoticeWhatAQueueMustNotDo(t *testing.T) {
	batchAt := func(base int, value string) []byte {
		header := record.PlainHeader()
		header.BaseOffset = ids.Offset(base)
		return record.Build(header, []record.Record{{Offset: ids.Offset(base), Value: []byte(value)}}).Bytes
	}
	one := func(offset int64) []acquiredRange { return []acquiredRange{{FirstOffset: offset, LastOffset: offset}} }
	for want, next := range map[string]func(*deliveries) error{
		"delivered twice":         func(d *deliveries) error { return d.acquire(one(0), batchAt(0, "a")) },
		"is not in the reply":     func(d *deliveries) error { return d.acquire(one(1), batchAt(0, "a")) },
		"does not hold the batch": func(d *deliveries) error { return d.acquire(one(queueKeys), batchAt(queueKeys, "b")) },
		"of the same key":         func(d *deliveries) error { return d.acquire(one(queueKeys), batchAt(queueKeys, "a")) },
		"the log ends":            func(d *deliveries) error { return d.acquire(one(2*queueKeys), nil) },
		"<nil>":                   func(d *deliveries) error { d.accept(one(0)); return d.acquire(one(queueKeys), batchAt(queueKeys, "a")) },
	} {
		d := newDeliveries(backlog{batches: [][]byte{batchAt(0, "a")}, end: 2 * queueKeys}, true)
		if err := d.acquire(one(0), batchAt(0, "a")); err != nil {
			t.Fatal(err)
		}
		if err := next(d); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

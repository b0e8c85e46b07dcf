package record

import (
	"strings"
	"testing"
)

func TestValidationFindsTheTimeOfDeliveryWhereverTheWindowSlides(t *testing.T) {
	at := func(value string) RecordHeader { return RecordHeader{Key: DeliverAtHeader, Value: []byte(value)} }
	for _, c := range []struct {
		headers []RecordHeader
		want    int64
	}{
		{[]RecordHeader{at("1700000000000")}, 1700000000000},
		{[]RecordHeader{at("9"), {Key: "quipu.deliver.on"}, at("007")}, 7},
		{[]RecordHeader{at("soon"), {Key: letterHeader}}, 0},
		{[]RecordHeader{at("soon"), at("7")}, BadDeliverAt},
		{[]RecordHeader{at("")}, BadDeliverAt},
		{[]RecordHeader{at("-1")}, BadDeliverAt},
		{[]RecordHeader{at("9223372036854775808")}, BadDeliverAt},
		{[]RecordHeader{at(strings.Repeat("1", 100))}, BadDeliverAt},
		{[]RecordHeader{{Key: DeliverAtHeader}}, BadDeliverAt},
	} {
		for padding := windowSize - 60; padding < windowSize; padding += 3 {
			header := PlainHeader()
			header.Attributes = Attributes(LZ4)
			batch, err := Validate(Build(header, []Record{{Value: make([]byte, padding), Headers: c.headers}, {}}).Bytes)
			if err != nil || batch.LatestDeliverAt != c.want {
				t.Fatalf("%q after %d bytes: got %d and %v, want %d", c.headers, padding, batch.LatestDeliverAt, err, c.want)
			}
		}
	}
}

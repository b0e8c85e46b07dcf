package transfer

import (
	"encoding/binary"
	"hash/crc32"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/replication/imports"
	"quipu/core/storage/record"
)

func TestAPatternIsForTheWholeName(t *testing.T) {
	var p Pattern
	if err := p.Set(" orders.* , a{1,2}"); err != nil || p.Set("bills") != nil {
		t.Fatal(err)
	}
	for topic, want := range map[string]bool{"orders": true, "orders.eu": true, "aa": true, "bills": true, "old-orders": false, "aaa": false, "bills2": false} {
		if p.Matches(topic) != want {
			t.Errorf("%s: want %t", topic, want)
		}
	}
	for _, bad := range []string{"", "*", "a)|(b"} {
		if new(Pattern).Set(bad) == nil {
			t.Errorf("%q is taken", bad)
		}
	}
}

func TestEachPartOfAPatternThatSelectsNothingIsFound(t *testing.T) {
	for text, want := range map[string]string{"orders, prics": "prics", "a{1,2},b{1,2},": "b{1,2}", "ord(a,b,ers)": "", "x(a,b)": "x(a,b)", "orders,a.": ""} {
		var p Pattern
		if err := p.Set(text); err != nil {
			t.Fatal(err)
		}
		got := ""
		for _, part := range p.Unmatched([]string{"orders", "aa"}) {
			got += part.String()
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestMessagesFromBeforeRecordBatchesKeepTheirOffsetsAndTheirLackOfATime(t *testing.T) {
	sealed := func(message []byte) []byte {
		binary.BigEndian.PutUint32(message[8:], uint32(len(message)-12))
		binary.BigEndian.PutUint32(message[12:], crc32.ChecksumIEEE(message[16:]))
		return message
	}
	log := sealed((&kmsg.MessageV0{Offset: 3, Value: []byte("oldest")}).AppendTo(nil))
	log = append(log, sealed((&kmsg.MessageV1{Offset: 7, Magic: 1, Timestamp: 1234, Key: []byte{}}).AppendTo(nil))...)
	answer := &kmsg.FetchResponseTopicPartition{RecordBatches: append(log, record.Build(record.Header{BaseOffset: 8}, make([]record.Record, 1)).Bytes...)}
	var result fetchResult
	if err := result.addAnswer(&Cursor{Position: imports.Beginning, Until: imports.NoLimit}, answer); err != nil {
		t.Fatal(err)
	}
	var got []record.Record
	for rest := result.chunks[0].Batches; len(rest) > 0; {
		b, err := record.ValidateImported(rest)
		if err != nil {
			t.Fatal(err)
		}
		for r := range b.Records() {
			got = append(got, r)
		}
		rest = rest[b.Size:]
	}
	want := []record.Record{{Offset: 3, Timestamp: record.NoTimestamp, Value: []byte("oldest")}, {Offset: 7, Timestamp: 1234, Key: []byte{}}}
	if diff := cmp.Diff(want, got); diff != "" || result.chunks[0].To.Offset != 8 {
		t.Errorf("it goes on at %+v (-want +got):\n%s", result.chunks[0].To, diff)
	}
}

func TestSettingsThatDeleteRecordsAreCopiedEvenWhereTheyAreInherited(t *testing.T) {
	config := func(name, value string, source kmsg.ConfigSource) kmsg.DescribeConfigsResponseResourceConfig {
		return kmsg.DescribeConfigsResponseResourceConfig{Name: name, Value: &value, Source: source}
	}
	var catalog Catalog
	got := catalog.topicSettings("t", []kmsg.DescribeConfigsResponseResourceConfig{
		config("retention.ms", "604800000", kmsg.ConfigSourceDefaultConfig),
		config("segment.ms", "604800000", kmsg.ConfigSourceDefaultConfig),
		config("max.message.bytes", "5000000", kmsg.ConfigSourceStaticBrokerConfig),
		config("min.insync.replicas", "1", kmsg.ConfigSourceDynamicDefaultBrokerConfig),
		config("leader.replication.throttled.replicas", "0:1", kmsg.ConfigSourceDynamicTopicConfig),
		config("confluent.placement.constraints", "{}", kmsg.ConfigSourceDynamicTopicConfig),
	})
	if diff := cmp.Diff(map[string]string{"retention.ms": "604800000", "max.message.bytes": "5000000"}, got); diff != "" || len(catalog.NotCopied) != 1 {
		t.Errorf("not copied: %q (-want +got):\n%s", catalog.NotCopied, diff)
	}
}

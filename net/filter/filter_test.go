package filter_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"

	"quipu/net/filter"
)

func takes(f *filter.Filter, r kgo.Record) bool { return filter.Match(f, 0, r.Key, r.Value, r.Headers) }

func TestAKeyMatchesOnlyAsAWhole(t *testing.T) {
	for _, c := range []struct {
		wanted string
		key    []byte
		match  bool
	}{
		{"order-1", []byte("order-1"), true},
		{"order-1", []byte("order-10"), false},
		{"order-1", []byte("Order-1"), false},
		{"", []byte{}, true},
		{"", nil, false},
		{`\x00\x00\x01\xff`, []byte{0, 0, 1, 255}, true},
		{`\x00\x00\x01\xff`, []byte{0, 0, 1, 254}, false},
		{`C:\temp`, []byte(`C:\temp`), true},
		{`a\u{202e}\u202e\r`, []byte("a\u202e\u202e\r"), true},
		{`\u{ffffff}\ud800`, []byte(`\u{ffffff}\ud800`), true},
	} {
		var f filter.Filter
		if f.SetKey(c.wanted); takes(&f, kgo.Record{Key: c.key, Value: []byte(c.wanted)}) != c.match {
			t.Errorf("key %q against %q: want %t", c.wanted, c.key, c.match)
		}
	}
}

func TestATextIsFoundInAnyPartOfARecord(t *testing.T) {
	for _, c := range []struct {
		wanted, data string
		match        bool
	}{
		{"timeout", `{"error":"TimeOut"}`, true},
		{"οδος", "ΟΔΟΣ 5", true},
		{"zoë", "\xff ZOË", true},
		{"a.c", "abc", false},
		{"time out", "timeout", false},
		{"\xff", "\xfe", false},
		{"\ufffd", "\xfe", false},
		{`\xff`, "a\xffb", true},
		{`\x00\x61`, "\x00A", false},
		{`one\ntwo`, `"one\ntwo"`, true},
		{`one\ntwo`, "one\ntwo", true},
	} {
		var f filter.Filter
		f.SetText(c.wanted)
		data := []byte(c.data)
		for i, r := range []kgo.Record{
			{Key: data}, {Value: data}, {Headers: []kgo.RecordHeader{{}, {Key: c.data}}}, {Headers: []kgo.RecordHeader{{Value: data}}},
		} {
			if takes(&f, r) != c.match {
				t.Errorf("text %q against %q in part %d: want %t", c.wanted, c.data, i, c.match)
			}
		}
	}
}

func TestARangeOfTimeHasItsStartButNotItsEnd(t *testing.T) {
	f := &filter.Filter{From: time.UnixMilli(10), Until: time.UnixMilli(20)}
	for timestamp, want := range map[int64]bool{-1: false, 9: false, 10: true, 19: true, 20: false} {
		if filter.Match[kgo.RecordHeader](f, timestamp, nil, nil, nil) != want {
			t.Errorf("timestamp %d: want %t", timestamp, want)
		}
	}
	if filter.Match[kgo.RecordHeader](&filter.Filter{Until: f.Until}, -1, nil, nil, nil) {
		t.Error("a record without a timestamp counts as an early one")
	}
}

func TestAnyBytesCanBeSearchedForAsTheyAreOrInEscapes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data := rapid.SliceOfN(rapid.Byte(), 1, 20).Draw(t, "data")
		var escaped strings.Builder
		for _, b := range data {
			fmt.Fprintf(&escaped, `\x%02x`, b)
		}
		for _, wanted := range []string{string(data), escaped.String()} {
			var f filter.Filter
			f.SetKey(wanted)
			if f.SetText(wanted); !takes(&f, kgo.Record{Key: data}) {
				t.Fatalf("%q does not find %q", wanted, data)
			}
		}
	})
}

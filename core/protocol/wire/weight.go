package wire

import (
	"fmt"
	"reflect"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// MaxParts is the most items in all of a request's lists. It has room to name each partition
	// of a full cluster under a topic of its own. An item can take one byte to send, and a
	// microsecond and hundreds of bytes to answer.
	MaxParts = 400_000
	// MaxNamedBytes bounds a request's names, each counted once for every item under it. Handlers look
	// a topic up for each of its partitions, so a name of megabytes would be hashed for minutes.
	MaxNamedBytes = 256 << 20
	// bytesPerPart is how many of a request's bytes weigh as much as one item.
	bytesPerPart = 64
	// pacedWeight is the weight past which a call of any API, unless that is pipelined, takes turns with the paced ones.
	pacedWeight = 50_000
	// uncountedBytes is the size of a request that is too small to go beyond either.
	uncountedBytes = 8 << 10
)

// partCount is the measure of a decoded request.
type partCount struct{ parts, namedBytes int64 }

// countParts refuses a request whose answer would take far more work than its size suggests.
func countParts(request kmsg.Request) (parts int64, err error) {
	var c partCount
	c.addStruct(reflect.ValueOf(request).Elem(), 0)
	switch {
	case c.parts > MaxParts:
		err = fmt.Errorf("the request's lists have %d items, and the limit is %d", c.parts, MaxParts)
	case c.namedBytes > MaxNamedBytes:
		err = fmt.Errorf("the request's names, once for each item under them, have %d bytes, and the limit is %d", c.namedBytes, MaxNamedBytes)
	}
	return c.parts, err
}

// addStruct counts the lists of one item, which lies under names of that many bytes.
func (c *partCount) addStruct(item reflect.Value, names int64) {
	for i := range item.NumField() {
		if field := reflect.Indirect(item.Field(i)); field.Kind() == reflect.String {
			names += int64(field.Len())
		}
	}
	for i := range item.NumField() {
		list := item.Field(i)
		if list.Kind() != reflect.Slice || list.Len() == 0 {
			continue
		}
		kind := list.Type().Elem().Kind()
		if kind == reflect.Uint8 || kind == reflect.Int32 && item.Type().Field(i).Name == "Replicas" {
			continue // no reply has an item for each of these
		}
		c.parts, c.namedBytes = c.parts+int64(list.Len()), c.namedBytes+names*int64(list.Len())
		for j := 0; kind == reflect.Struct && j < list.Len(); j++ {
			c.addStruct(list.Index(j), names)
		}
	}
}

package fuzz

import (
	"math"
	"math/rand/v2"
	"reflect"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/storage/record"
	"quipu/sim/world"
)

// inventor makes up requests of any API, going by the names of their fields. Most
// values are plausible, so that a request gets past the first checks.
type inventor struct {
	rand *rand.Rand
	// oddness is the chance that a field gets an odd value.
	oddness float64
	// learned has the ids and epochs that the broker last handed out, by field.
	learned map[string]reflect.Value
	setting *settings.Setting
}

func newInventor(target wireTopic, seed uint64, oddness float64) *inventor {
	return &inventor{rand: world.Stream(seed, "inventor"), oddness: oddness, learned: map[string]reflect.Value{
		"TopicID": reflect.ValueOf([16]byte(target.id)), "MemberID": reflect.ValueOf(""), "SessionID": reflect.ValueOf(int32(0)),
		"Generation": reflect.ValueOf(int32(-1)), "MemberEpoch": reflect.ValueOf(int32(0)),
		"ProducerID": reflect.ValueOf(int64(-1)), "ProducerEpoch": reflect.ValueOf(int16(-1)),
	}}
}

func pick[T any](in *inventor, choices ...T) T { return choices[in.rand.IntN(len(choices))] }

func (in *inventor) request(key kmsg.Key, version int16) kmsg.Request {
	request := key.Request()
	in.fill(reflect.ValueOf(request).Elem(), "")
	request.SetVersion(version)
	return request
}

// learn notes what a reply hands out. Empty text and -1 are what a reply with an error holds.
func (in *inventor) learn(v reflect.Value, field string) {
	switch known, wanted := in.learned[field]; {
	case wanted && known.Type() == v.Type():
		if v.CanInt() && v.Int() >= 0 || !v.CanInt() && !v.IsZero() {
			in.learned[field] = v
		}
	case v.Kind() == reflect.Struct && field != "UnknownTags":
		for i := range v.NumField() {
			in.learn(v.Field(i), v.Type().Field(i).Name)
		}
	case v.Kind() == reflect.Pointer && !v.IsNil():
		in.learn(v.Elem(), field)
	case v.Kind() == reflect.Slice && v.Len() > 0:
		in.learn(v.Index(0), field)
	}
}

func (in *inventor) fill(v reflect.Value, field string) {
	odd := in.rand.Float64() < in.oddness
	if known, ok := in.learned[field]; ok && known.Type() == v.Type() && !odd {
		v.Set(known)
		return
	}
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			if name := v.Type().Field(i).Name; name != "UnknownTags" {
				in.fill(v.Field(i), name)
			}
		}
	case reflect.Pointer:
		if optional := field == "InstanceID" || field == "SubscribedTopicRegex"; odd == optional {
			v.Set(reflect.New(v.Type().Elem()))
			in.fill(v.Elem(), field)
		}
	case reflect.Slice:
		in.fillSlice(v, field, odd)
	case reflect.String:
		v.SetString(in.text(field, odd))
	case reflect.Bool:
		v.SetBool(pick(in, true, false))
	case reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		v.SetInt(in.number(field, odd))
	}
}

func (in *inventor) fillSlice(v reflect.Value, field string, odd bool) {
	if v.Type().Elem().Kind() == reflect.Uint8 {
		v.SetBytes(in.bytes(field, odd))
		return
	}
	length := 1
	switch {
	case odd:
		length = pick(in, -1, 0, 2, 3)
	case field == "ReplicaAssignment" || field == "Assignment" || v.Type() == reflect.TypeFor[[]kmsg.ConsumerGroupHeartbeatRequestTopic]():
		length = pick(in, -1, 0, 0, 1) // these must often be empty
	}
	if length >= 0 {
		v.Set(reflect.MakeSlice(v.Type(), length, length))
	}
	for i := range v.Len() {
		in.fill(v.Index(i), field)
	}
}

func (in *inventor) bytes(field string, odd bool) []byte {
	switch {
	case odd:
		return pick(in, nil, []byte{}, []byte{0xff, 0xff, 0x7f, 0xff, 0xff, 0xff})
	case field != "Records":
		return (&kmsg.ConsumerMemberMetadata{Topics: []string{"t"}}).AppendTo(nil)
	}
	header := pick(in, record.PlainHeader(), record.Header{
		Producer: ids.Producer(in.learned["ProducerID"].Int()), ProducerEpoch: ids.ProducerEpoch(in.learned["ProducerEpoch"].Int()),
		BaseSequence: pick[int32](in, 0, 0, 1, 2), Attributes: pick(in, 0, record.Transactional, record.Transactional),
	})
	return batchWith(header, pick(in, -1, 1, world.Epoch, math.MinInt64))
}

func (in *inventor) text(field string, odd bool) string {
	switch {
	case odd:
		return pick(in, "", "u", "1", "a b", "\xff\x00", ".*", "__consumer_offsets", "__transaction_state", strings.Repeat("x", math.MaxInt16))
	case field == "Name" || field == "ConfigNames":
		in.setting = pick(in, pick(in, settings.Topics.All(), settings.Topics.All(), settings.Nodes.All())...)
		return pick(in, in.setting.Name, in.setting.Name, "range")
	case field == "Value" && in.setting != nil:
		return pick(in, in.setting.Default, "0", "1", "-1", "compact", "zstd", "9223372036854775807")
	case field == "ProtocolType":
		return "consumer"
	case field == "Protocol" || field == "ServerAssignor":
		return "range"
	case field == "ResourceName":
		return pick(in, "t", "t", "", "1")
	}
	return "t"
}

func (in *inventor) number(field string, odd bool) int64 {
	switch {
	case odd:
		return pick[int64](in, 0, 1, 2, -1, -2, -3, math.MaxInt16, math.MaxInt32, math.MinInt32, math.MaxInt64, math.MinInt64)
	case field == "AcknowledgeTypes":
		return in.rand.Int64N(5)
	case field == "ResourceType":
		return pick[int64](in, 2, 2, 4, 32)
	case field == "ReplicaID" || field == "ID" || field == "CurrentLeaderEpoch" || field == "LastFetchedEpoch":
		return -1
	case strings.HasSuffix(field, "TimeoutMillis"):
		return 10_000
	case field == "Acks" || field == "ReplicationFactor":
		return pick[int64](in, 1, -1)
	case field == "NumPartitions" || field == "Count":
		return pick[int64](in, 2, 3)
	}
	return pick[int64](in, 0, 0, 1)
}

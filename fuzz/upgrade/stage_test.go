package upgrade

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
)

// A stage is the node on which a fact is written or looked for.
type stage struct {
	*testing.T
	*harness.Cluster
	manifest *manifest
}

func (s *stage) ctx() context.Context { return harness.Context(s.T) }

func (s *stage) check(errs ...error) {
	s.Helper()
	check(s.T, errs...)
}

// quipu runs a command that must succeed, and gives its output.
func (s *stage) quipu(input string, args ...string) string {
	s.Helper()
	return s.Quipu(input, args...).OK()
}

// note keeps something that the release chose in the manifest.
func (s *stage) note(name string, value any) {
	s.Helper()
	encoded, err := json.Marshal(value)
	s.check(err)
	s.manifest.Chosen[name] = encoded
}

func noted[T any](s *stage, name string) (value T) {
	s.Helper()
	s.check(json.Unmarshal(s.manifest.Chosen[name], &value))
	return value
}

// now is about the node's time of day. A record that had the client's instead might be
// too old for retention, or too young for compaction.
func (s *stage) now() time.Time {
	if s.manifest.Written.IsZero() {
		return time.Now()
	}
	return s.manifest.Written
}

// put writes each record in a batch of its own, to the partition that it names.
func (s *stage) put(topic string, records ...*kgo.Record) {
	s.Helper()
	client := s.Client(kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()))
	defer client.Close()
	for _, record := range records {
		if record.Timestamp.IsZero() {
			record.Timestamp = s.now()
		}
		s.check(client.ProduceSync(s.ctx(), record).FirstErr())
	}
}

// spell gives each record as "offset:key=value", and a null value as "null".
func spell(records []*kgo.Record) (spelled []string) {
	for _, r := range records {
		value := string(r.Value)
		if r.Value == nil {
			value = "null"
		}
		spelled = append(spelled, fmt.Sprintf("%d:%s=%s", r.Offset, r.Key, value))
	}
	return spelled
}

// holds checks all of a topic's records.
func (s *stage) holds(topic string, want ...string) {
	s.Helper()
	same(s.T, "the records of "+topic, want, spell(s.Read(topic)))
}

package scenario

import (
	"context"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
)

// A Producer sends a number as a record's key and value, idempotently and with
// acks=all. It retries for as long as its library allows.
type Producer func(number int)

// A StartProducer starts a producer that reports each record's outcome, once.
type StartProducer func(t *testing.T, cluster *harness.Cluster, topic string, report func(Outcome)) Producer

// An Outcome is what a producer was told about a record.
type Outcome struct {
	Number int
	Place
	Failure string // empty if the record was acknowledged
}

// A Place is where a record is stored.
type Place struct {
	Partition int32
	Offset    int64
}

// FranzGo gives a producer on franz-go, which runs inside the test.
func FranzGo(options ...kgo.Opt) StartProducer {
	return func(_ *testing.T, cluster *harness.Cluster, topic string, report func(Outcome)) Producer {
		client := cluster.Client(append(options, kgo.DefaultProduceTopic(topic), kgo.ProducerLinger(0))...)
		return func(number int) {
			text := strconv.Itoa(number)
			client.Produce(context.Background(), kgo.KeyStringRecord(text, text), func(record *kgo.Record, err error) {
				outcome := Outcome{Number: number, Place: Place{record.Partition, record.Offset}}
				if err != nil {
					outcome.Failure = err.Error()
				}
				report(outcome)
			})
		}
	}
}

package worker_test

import (
	"context"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/node"
)

// A broker is a lone node in this process. The examples cannot use nodetest, which needs a test.
type broker struct {
	addresses []string
	// options are what a client needs to get in.
	options []kgo.Opt
	stop    func()
}

func startBroker() *broker { return startBrokerWith(map[string]string{}) }

func startBrokerWith(settings map[string]string, options ...kgo.Opt) *broker {
	folder, err := os.MkdirTemp("", "quipu-example-")
	check(err)
	settings["num.partitions"] = "1"
	ctx, cancel := context.WithCancel(context.Background())
	ready, ended := make(chan string, 1), make(chan struct{})
	go func() {
		defer close(ended)
		check(node.Run(ctx, node.Config{Data: folder, Listen: "127.0.0.1:0", Settings: settings, Ready: func(address string) { ready <- address }}))
	}()
	return &broker{addresses: []string{<-ready}, options: options, stop: func() {
		cancel()
		<-ended
		check(os.RemoveAll(folder))
	}}
}

func (b *broker) client(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(append(options, b.options...), kgo.SeedBrokers(b.addresses...), kgo.MetadataMinAge(50*time.Millisecond))...)
	check(err)
	return client
}

func (b *broker) write(topic string, values ...string) {
	client := b.client(kgo.AllowAutoTopicCreation())
	defer client.Close()
	for _, value := range values {
		check(client.ProduceSync(context.Background(), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr())
	}
}

// read waits for that many of a topic's committed records.
func (b *broker) read(topic string, count int) (records []*kgo.Record) {
	client := b.client(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for len(records) < count {
		fetches := client.PollFetches(ctx)
		check(fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

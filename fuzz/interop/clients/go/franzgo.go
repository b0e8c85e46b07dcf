package main

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"
)

type franzGo target

func (f franzGo) produce(ctx context.Context, lines []string) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(f.brokers...), kgo.DefaultProduceTopic(f.topic))
	if err != nil {
		return err
	}
	defer client.Close()
	var records []*kgo.Record
	for _, line := range lines {
		records = append(records, kgo.KeyStringRecord(line, line))
	}
	return client.ProduceSync(ctx, records...).FirstErr()
}

func (f franzGo) consume(ctx context.Context, group, protocol string) error {
	options := []kgo.Opt{
		kgo.SeedBrokers(f.brokers...), kgo.ConsumeTopics(f.topic), kgo.ConsumerGroup(group),
		kgo.AutoCommitInterval(commitInterval), kgo.HeartbeatInterval(heartbeatInterval), kgo.FetchMaxWait(heartbeatInterval),
	}
	if protocol == "consumer" {
		options = append(options, kgo.ServerSideBalancer())
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer client.Close()
	for {
		fetches := client.PollFetches(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err := fetches.Err(); err != nil {
			return err
		}
		for record := range fetches.RecordsAll() {
			printRecord(record.Partition, record.Offset, record.Key, record.Value)
		}
	}
}

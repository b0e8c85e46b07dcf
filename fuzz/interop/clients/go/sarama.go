package main

import (
	"context"
	"errors"

	"github.com/IBM/sarama"
)

type saramaClient target

func (s saramaClient) produce(_ context.Context, lines []string) error {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Idempotent = true
	config.Net.MaxOpenRequests = 1
	producer, err := sarama.NewSyncProducer(s.brokers, config)
	if err != nil {
		return err
	}
	var messages []*sarama.ProducerMessage
	for _, line := range lines {
		messages = append(messages, &sarama.ProducerMessage{Topic: s.topic, Key: sarama.StringEncoder(line), Value: sarama.StringEncoder(line)})
	}
	return errors.Join(producer.SendMessages(messages), producer.Close())
}

func (s saramaClient) consume(ctx context.Context, group, _ string) error {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = commitInterval
	config.Consumer.Group.Heartbeat.Interval = heartbeatInterval
	member, err := sarama.NewConsumerGroup(s.brokers, group, config)
	if err != nil {
		return err
	}
	for err == nil && ctx.Err() == nil { // each call lasts until a rebalance
		err = member.Consume(ctx, []string{s.topic}, saramaHandler{})
	}
	return errors.Join(err, member.Close())
}

type saramaHandler struct{}

func (saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		printRecord(message.Partition, message.Offset, message.Key, message.Value)
		session.MarkMessage(message, "")
	}
	return nil
}

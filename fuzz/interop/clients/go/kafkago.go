package main

import (
	"context"
	"errors"
	"time"

	"github.com/segmentio/kafka-go"
)

type kafkaGo target

func (k kafkaGo) produce(ctx context.Context, lines []string) error {
	writer := &kafka.Writer{
		Addr: kafka.TCP(k.brokers...), Topic: k.topic, RequiredAcks: kafka.RequireAll,
		Balancer: kafka.Murmur2Balancer{}, BatchTimeout: 10 * time.Millisecond,
	}
	var messages []kafka.Message
	for _, line := range lines {
		messages = append(messages, kafka.Message{Key: []byte(line), Value: []byte(line)})
	}
	return errors.Join(writer.WriteMessages(ctx, messages...), writer.Close())
}

func (k kafkaGo) consume(ctx context.Context, group, _ string) error {
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: k.brokers, Topic: k.topic, GroupID: group, MaxWait: time.Second,
		CommitInterval: commitInterval, HeartbeatInterval: heartbeatInterval, JoinGroupBackoff: heartbeatInterval,
	})
	for {
		message, err := reader.ReadMessage(ctx)
		if ctx.Err() != nil {
			return reader.Close()
		}
		if err != nil {
			return err
		}
		printRecord(int32(message.Partition), message.Offset, message.Key, message.Value)
	}
}

package worker

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/core/delivery"
	"quipu/net/deadletter"
)

// Mode is what a crash may do to a record.
type Mode uint8

// The modes.
const (
	// AtLeastOnce processes a record, and then commits. After a crash, the last
	// quarter of a second's records may be processed again.
	AtLeastOnce = Mode(delivery.AtLeastOnce)
	// AtMostOnce commits, and then processes. A crash may skip about ten
	// milliseconds' worth of each partition's records. Each gets one attempt.
	AtMostOnce = Mode(delivery.AtMostOnce)
	// ExactlyOnce commits what the handler emits, its dead letters and the offsets
	// in one transaction. The handler may run again after a crash, but readers of
	// committed records see one run's output.
	ExactlyOnce = Mode(delivery.ExactlyOnce)
)

var modeNames = map[Mode]string{AtLeastOnce: "at-least-once", AtMostOnce: "at-most-once", ExactlyOnce: "exactly-once"}

// String gives the mode's name, such as "at-least-once".
func (m Mode) String() string { return cmp.Or(modeNames[m], fmt.Sprintf("mode %d", uint8(m))) }

// Config says what a worker reads, and how it treats failure. Only Brokers, Group
// and Topics are required.
type Config struct {
	// Brokers are any of the cluster's nodes, as HOST:PORT.
	Brokers []string
	// Group is the consumer group, or with Queue the share group. A new one starts at the earliest record.
	Group string
	// Topics are read together. Records of open and aborted transactions are left out.
	Topics []string
	// Mode is AtLeastOnce by default.
	Mode Mode
	// Queue makes Group a share group, so any number of workers take records from one partition, and a slow or
	// failing record holds up only its own key. A new group keeps each key's records in order. Records without
	// a key have no order. It needs Quipu, and gives only AtLeastOnce.
	Queue bool
	// Concurrency is how many records of a queue this worker runs at once, up to MaxConcurrency. The default is 8.
	Concurrency int

	// Attempts is the most times that a record is tried. The default is 5.
	// AtMostOnce makes one attempt whatever it says.
	Attempts int
	// Backoff is the pause after a record's first failure. It doubles after each,
	// up to a minute. The default is one second.
	Backoff time.Duration
	// Timeout, unless zero, ends the context of an attempt that takes longer. Its
	// partition waits until the handler returns, and what that returns counts: nil is
	// a success. A handler that has not returned five minutes later stops the worker.
	Timeout time.Duration
	// StopTimeout is how long running attempts get to finish once the worker is
	// stopping. The default is five minutes. A rebalance allows them 20 seconds.
	StopTimeout time.Duration
	// DeadLetterTopic is made when it is first needed, and keeps its letters until
	// they are replayed or discarded. The default is "dlq." and the group.
	DeadLetterTopic string
	// Dedupe, unless nil, skips records whose id has been processed before.
	Dedupe *Dedupe

	// SessionTimeout is how long a dead worker keeps its partitions. The default
	// is ten seconds; brokers take no less than six unless they are set to. In a new queue
	// it is how long a worker that is cut off keeps its records' locks, from a second to a minute.
	SessionTimeout time.Duration
	// ClientOptions are for reaching the cluster and writing to it: TLS, SASL, a client
	// id, hooks, a partitioner, compression. The worker has several clients, and sets
	// what each consumes and commits itself. Run refuses an option that would change that.
	ClientOptions []kgo.Opt
	// Logger hears of failures and dead letters. The default is slog's.
	Logger *slog.Logger
	// Hooks hear how each attempt ends.
	Hooks Hooks
}

func (c Config) withDefaults() (Config, error) {
	c.SessionTimeout, c.Logger = cmp.Or(c.SessionTimeout, 10*time.Second), cmp.Or(c.Logger, slog.Default())
	if c.Mode == AtMostOnce && c.Attempts > 1 {
		c.Logger.Warn("at-most-once makes one attempt, whatever Attempts allows")
	}
	c.Attempts, c.Backoff, c.StopTimeout = cmp.Or(c.Attempts, 5), cmp.Or(c.Backoff, time.Second), cmp.Or(c.StopTimeout, 5*time.Minute)
	c.DeadLetterTopic = cmp.Or(c.DeadLetterTopic, deadletter.Name("dlq", c.Group))
	if c.Queue {
		c.Concurrency = cmp.Or(c.Concurrency, DefaultConcurrency)
	}
	if c.Dedupe != nil {
		c.Dedupe = new(*c.Dedupe)
		c.Dedupe.Window = cmp.Or(c.Dedupe.Window, defaultWindow)
		c.Dedupe.Topic = cmp.Or(c.Dedupe.Topic, deadletter.Name("dedupe", cmp.Or(c.Dedupe.Scope, c.Group)))
	}
	switch {
	case len(c.Brokers) == 0 || c.Group == "" || len(c.Topics) == 0:
		return c, errors.New("a worker needs brokers, a group and at least one topic")
	case modeNames[c.Mode] == "":
		return c, fmt.Errorf("there is no %v", c.Mode)
	case c.Queue && c.Mode != AtLeastOnce:
		return c, fmt.Errorf("a queue cannot give %v, only %v: use a consumer group for that mode", c.Mode, AtLeastOnce)
	case !c.Queue && c.Concurrency != 0:
		return c, errors.New("a worker's Concurrency needs Queue: a consumer group runs one record of each partition at a time")
	case c.Concurrency < 0 || c.Concurrency > MaxConcurrency:
		return c, fmt.Errorf("a worker's Concurrency is %d: it must be from 1 to %d", c.Concurrency, MaxConcurrency)
	case c.Attempts < 0 || c.Backoff < 0 || c.Timeout < 0 || c.StopTimeout < 0 || c.SessionTimeout < 0:
		return c, errors.New("a worker's attempts, backoff and timeouts cannot be negative")
	case slices.Contains(c.Topics, c.DeadLetterTopic):
		return c, fmt.Errorf("the worker reads its own dead-letter topic %q, so a failing record would go round for ever", c.DeadLetterTopic)
	case c.Dedupe != nil && (c.Dedupe.ID == nil || c.Dedupe.Window < time.Millisecond):
		return c, fmt.Errorf("deduplication needs an ID function, and a window of at least 1ms (it is %v)", c.Dedupe.Window)
	case slices.ContainsFunc(c.Topics, func(topic string) bool { return deadletter.IsReplayTopic(c.Group, topic) }):
		return c, errors.New("a worker reads its group's replay topics by itself: leave them out of Topics")
	}
	topics := append([]string{c.DeadLetterTopic}, c.Topics...)
	if c.Dedupe != nil {
		if slices.Contains(topics, c.Dedupe.Topic) {
			return c, fmt.Errorf("deduplication needs a topic of its own, not %q", c.Dedupe.Topic)
		}
		topics = append(topics, c.Dedupe.Topic)
	}
	for _, topic := range topics {
		if err := checkTopicName(topic); err != nil {
			return c, err
		}
	}
	return c, nil
}

package producecmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
)

var (
	errStopped = errors.New("the sender has stopped")
	errStalled = errors.New("no acknowledgement")
)

// A sender produces records, and counts what became of them.
type sender struct {
	client *kgo.Client
	// large writes the records that client would refuse, since franz-go limits a batch
	// before it compresses it. It takes one at a time, so each has a request to itself.
	large  *kgo.Client
	codec  client.CodecSwitch // of large
	failed chan struct{}      // closed at the first record that the cluster refuses

	mutex          sync.Mutex
	stopped        bool
	pending        int64
	progress       time.Time // since when the pending records have waited for any answer
	written        tally
	firstError     error // of the first line that was refused
	firstErrorLine int64 // that line
}

// A tally is what was written, and the command's JSON output.
type tally struct {
	Topic   string `json:"topic"`
	Records int64  `json:"records"`
	Bytes   int64  `json:"bytes"` // of keys and values
}

func newSender(connection *kgo.Client, topic string) (s *sender, err error) {
	const anySize = 1 << 30
	s = &sender{client: connection, failed: make(chan struct{}), written: tally{Topic: topic}}
	s.large, err = kgo.NewClient(append(slices.Clone(connection.Opts()), kgo.WithCompressor(&s.codec), kgo.ProducerLinger(0),
		kgo.ProducerBatchMaxBytes(anySize), kgo.BrokerMaxWriteBytes(anySize), kgo.MaxBufferedBytes(anySize))...)
	return s, err
}

// send produces a record, and waits only while the client's buffer is full.
func (s *sender) send(line int64, record *kgo.Record) error { return s.sendBy(s.client, line, record) }

// sendAlone produces a record in a batch of its own, after all before it and before any other.
func (s *sender) sendAlone(line int64, record *kgo.Record, codec client.Codec) error {
	s.codec.Use(codec)
	ctx := context.Background() // it is watch that gives up
	return cmp.Or(s.client.Flush(ctx), s.sendBy(s.large, line, record), s.large.Flush(ctx))
}

func (s *sender) sendBy(producer *kgo.Client, line int64, record *kgo.Record) error {
	s.mutex.Lock()
	if s.stopped {
		s.mutex.Unlock()
		return errStopped
	}
	if s.pending++; s.pending == 1 {
		s.progress = time.Now()
	}
	s.mutex.Unlock()
	producer.Produce(context.Background(), record, func(record *kgo.Record, err error) { s.handleResult(line, record, err) })
	return nil
}

func (s *sender) handleResult(line int64, record *kgo.Record, err error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.pending--
	s.progress = time.Now()
	if err == nil {
		s.written.Records++
		s.written.Bytes += int64(len(record.Key) + len(record.Value))
		return
	}
	if s.firstError == nil {
		s.stopped = true
		close(s.failed)
	} else if line > s.firstErrorLine {
		return
	}
	cause := ""
	if errors.Is(err, kerr.ClusterAuthorizationFailed) { // which is how a producer id is refused
		cause = "no ACL allows writing to any topic"
	} else if errors.Is(err, kerr.PolicyViolation) { // franz-go drops the broker's own words
		cause = "the topic is being filled by quipu mirror or quipu restore, and takes no writes until the cutover or the restore has finished"
	}
	s.firstErrorLine, s.firstError = line, fmt.Errorf("line %d: %w", line, client.APIError(err, cause))
}

// watch returns when ctx ends or a record is refused, and errStalled if records
// have waited for longer than the timeout without any of them being answered.
func (s *sender) watch(ctx context.Context, timeout time.Duration) error {
	ticker := time.NewTicker(timeout / 20)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-s.failed:
			return nil
		case <-ticker.C:
			if _, err := s.checkStalled(timeout); err != nil {
				return err
			}
		}
	}
}

// drain takes no more records, and waits for the answers to those that it has.
func (s *sender) drain(timeout time.Duration) error {
	s.mutex.Lock()
	s.stopped = true
	s.mutex.Unlock()
	for {
		if pending, err := s.checkStalled(timeout); pending == 0 || err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(context.Background(), timeout/20)
		_, _ = s.client.Flush(ctx), s.large.Flush(ctx) // they fail only when ctx ends
		cancel()
	}
}

func (s *sender) checkStalled(timeout time.Duration) (pending int64, err error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.pending > 0 && time.Since(s.progress) > timeout {
		s.stopped = true
		err = fmt.Errorf("%w for %v (see --timeout), so %s may or may not be in the topic", errStalled, timeout.Round(time.Second), client.Count(s.pending, "record"))
	}
	return s.pending, err
}

// result returns what was written, and the first line's error if there was one.
func (s *sender) result() (tally, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.written, s.firstError
}

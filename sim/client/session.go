package client

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// question is one partition of a fetch.
type question struct {
	partition Partition
	leader    Leader
	at        *cursor
}

func (q question) resultIn(response *kmsg.FetchResponse) *kmsg.FetchResponseTopicPartition {
	for _, t := range response.Topics {
		if sameTopic(response.Version, t.Topic, t.TopicID, q.partition, q.leader.Topic) {
			for i := range t.Partitions {
				if t.Partitions[i].Partition == q.partition.Index {
					return &t.Partitions[i]
				}
			}
		}
	}
	return nil
}

// session is a consumer's fetches from one broker, one at a time. With an id, the
// broker remembers the questions, and only changes to them are sent.
type session struct {
	id, epoch  int32
	remembered []question
	busy       bool
	failures   int
	retryAt    time.Duration
}

func (s *session) request(questions []question, options ConsumerOptions, incremental bool) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.ReplicaID = -1
	request.MaxWaitMillis, request.MinBytes, request.MaxBytes = int32(options.MaxWait.Milliseconds()), options.MinBytes, options.MaxBytes
	request.SessionID, request.SessionEpoch = s.id, s.epoch
	if !incremental {
		request.SessionEpoch = -1
	}
	if options.ReadCommitted {
		request.IsolationLevel = 1
	}
	for _, old := range s.remembered {
		i := slices.IndexFunc(questions, func(q question) bool { return q.partition == old.partition })
		if i >= 0 && questions[i].leader.Topic != old.leader.Topic {
			// A topic has changed its id. Epoch 0 replaces the session.
			s.epoch, s.remembered, request.SessionEpoch, request.ForgottenTopics = 0, nil, 0, nil
			break
		}
		if i < 0 {
			request.ForgottenTopics = append(request.ForgottenTopics,
				kmsg.FetchRequestForgottenTopic{Topic: old.partition.Topic, TopicID: old.leader.Topic, Partitions: []int32{old.partition.Index}})
		}
	}
	for _, q := range questions {
		if slices.Contains(s.remembered, q) {
			continue
		}
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes, p.CurrentLeaderEpoch = q.partition.Index, q.at.next, options.MaxBytes, q.leader.Epoch
		if q.leader.Epoch >= 0 {
			p.LastFetchedEpoch = q.at.epoch
		}
		if n := len(request.Topics); n == 0 || request.Topics[n-1].Topic != q.partition.Topic {
			request.Topics = append(request.Topics, kmsg.FetchRequestTopic{Topic: q.partition.Topic, TopicID: q.leader.Topic})
		}
		last := &request.Topics[len(request.Topics)-1]
		last.Partitions = append(last.Partitions, p)
	}
	s.remembered = questions
	return request
}

// advance follows an answer. After a failure nobody knows what the broker
// remembers, so the next fetch is whole.
func (s *session) advance(response *kmsg.FetchResponse, err error) {
	switch {
	case err != nil:
		s.epoch, s.remembered = 0, nil
	case response.SessionID == 0:
		s.id, s.epoch, s.remembered = 0, 0, nil
	default:
		s.id = response.SessionID
		s.epoch++
	}
}

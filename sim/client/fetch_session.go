package client

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// partitionFetch is one partition of a Fetch request.
type partitionFetch struct {
	partition Partition
	leader    Leader
	position  *fetchPosition
}

func (f partitionFetch) resultIn(response *kmsg.FetchResponse) *kmsg.FetchResponseTopicPartition {
	for _, t := range response.Topics {
		if sameTopic(response.Version, t.Topic, t.TopicID, f.partition, f.leader.TopicID) {
			for i := range t.Partitions {
				if t.Partitions[i].Partition == f.partition.Index {
					return &t.Partitions[i]
				}
			}
		}
	}
	return nil
}

// fetchSession is a consumer's fetches from one broker, one at a time. With a session id the
// broker remembers the partitions, and only changes to them are sent (KIP-227).
type fetchSession struct {
	id, epoch  int32
	partitions []partitionFetch
	inFlight   bool
	failures   int
	retryAt    time.Duration
}

func (s *fetchSession) buildRequest(fetches []partitionFetch, options ConsumerOptions, incremental bool) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.ReplicaID, request.Rack = -1, options.Rack
	request.MaxWaitMillis, request.MinBytes, request.MaxBytes = int32(options.MaxWait.Milliseconds()), options.MinBytes, options.MaxBytes
	request.SessionID, request.SessionEpoch = s.id, s.epoch
	if !incremental {
		request.SessionEpoch = -1
	}
	if options.ReadCommitted {
		request.IsolationLevel = 1
	}
	for _, old := range s.partitions {
		i := slices.IndexFunc(fetches, func(f partitionFetch) bool { return f.partition == old.partition })
		if i >= 0 && fetches[i].leader.TopicID != old.leader.TopicID {
			// A topic has changed its id. Epoch 0 replaces the session.
			s.epoch, s.partitions, request.SessionEpoch, request.ForgottenTopics = 0, nil, 0, nil
			break
		}
		if i < 0 {
			request.ForgottenTopics = append(request.ForgottenTopics,
				kmsg.FetchRequestForgottenTopic{Topic: old.partition.Topic, TopicID: old.leader.TopicID, Partitions: []int32{old.partition.Index}})
		}
	}
	for _, f := range fetches {
		if slices.Contains(s.partitions, f) {
			continue
		}
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes, p.CurrentLeaderEpoch = f.partition.Index, f.position.offset, options.MaxBytes, f.leader.Epoch
		if f.leader.Epoch >= 0 {
			p.LastFetchedEpoch = f.position.lastFetchedEpoch
		}
		if n := len(request.Topics); n == 0 || request.Topics[n-1].Topic != f.partition.Topic {
			request.Topics = append(request.Topics, kmsg.FetchRequestTopic{Topic: f.partition.Topic, TopicID: f.leader.TopicID})
		}
		last := &request.Topics[len(request.Topics)-1]
		last.Partitions = append(last.Partitions, p)
	}
	s.partitions = fetches
	return request
}

// handleResponse advances the session's epoch. After a failure the consumer cannot know what
// the broker remembers, so the next fetch is a full one.
func (s *fetchSession) handleResponse(response *kmsg.FetchResponse, err error) {
	switch {
	case err != nil:
		s.epoch, s.partitions = 0, nil
	case response.SessionID == 0:
		s.id, s.epoch, s.partitions = 0, 0, nil
	default:
		s.id = response.SessionID
		s.epoch++
	}
}

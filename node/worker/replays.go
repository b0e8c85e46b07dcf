package worker

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/delivery"
	"quipu/net/deadletter"
)

// A worker reads the replays of each partition that it has, as an assignedPartition of their own.
// The group's consumer does not fetch those: peeks do. See quipu/net/deadletter.

func (w *worker) isReplayTopic(topic string) bool { return w.replaySources[topic] != "" }

func (w *worker) replaysOf(source delivery.Partition) delivery.Partition {
	return delivery.Partition{Topic: w.replayTopics[source.Topic], Index: source.Index}
}

// withReplays adds to some partitions those of their replays.
func (w *worker) withReplays(sources []delivery.Partition) []delivery.Partition {
	all := slices.Clone(sources)
	for _, source := range sources {
		all = append(all, w.replaysOf(source))
	}
	return all
}

// originalRecord turns a replay into the record that failed, and returns any other as it is.
func (w *worker) originalRecord(r *kgo.Record) *kgo.Record {
	if !w.isReplayTopic(r.Topic) {
		return r
	}
	letter, _ := deadletter.FromReplay(r)
	return deadletter.FailureOf(letter).Restore(letter)
}

// onlyReplays leaves out what someone other than `quipu dlq replay` has written to a replay topic.
func (w *worker) onlyReplays(records []*kgo.Record) []*kgo.Record {
	return slices.DeleteFunc(records, func(r *kgo.Record) bool {
		letter, _ := deadletter.FromReplay(r)
		if letter == nil {
			w.config.Logger.Warn("skipping a record that is no replay", "topic", r.Topic, "partition", r.Partition, "offset", r.Offset)
		}
		return letter == nil
	})
}

// findReplays looks up the replay topics, and reports whether the worker has gained or lost the right
// to read them.
func (w *worker) findReplays(ctx context.Context) (found kadm.TopicDetails, changed bool) {
	ctx, cancel := context.WithTimeout(ctx, metadataTimeout)
	defer cancel()
	found, err := deadletter.FindReplays(ctx, w.topics.admin, w.config.Group, w.config.Topics...)
	denied := errors.Is(err, deadletter.ErrReplaysDenied)
	if err != nil && !denied || w.replaysDenied.Swap(denied) == denied {
		return found, false
	}
	if denied {
		w.config.Logger.Warn("replayed dead letters cannot reach this worker: it needs the Read right on the topics that start with "+deadletter.ReplayPrefix(w.config.Group),
			"grant", deadletter.GrantCommand(w.config.Group))
	} else {
		w.config.Logger.Info("replayed dead letters can now reach this worker")
	}
	return found, true
}

// onReplayAccessChanged rejoins the group, since the member's subscription says whether it reads replays.
func (s *session) onReplayAccessChanged() {
	if s.replaysDenied.Load() {
		s.dropPartitions(slices.DeleteFunc(s.machine.Partitions(), func(p delivery.Partition) bool { return !s.isReplayTopic(p.Topic) })...)
	}
	s.consumer.ForceRebalance()
}

// openReplays starts to read the replays of each assigned partition whose replay topic has appeared.
func (s *session) openReplays() {
	if s.opening || s.replaysDenied.Load() {
		return
	}
	sources, asked := map[delivery.Partition]*assignedPartition{}, map[string][]int32{}
	for p, h := range s.partitions {
		replays := s.replaysOf(p)
		if _, exists := s.details[replays.Topic].Partitions[p.Index]; exists && !h.releasing && s.partitions[replays] == nil {
			sources[p], asked[replays.Topic] = h, append(asked[replays.Topic], p.Index)
		}
	}
	if s.opening = len(sources) > 0; !s.opening {
		return
	}
	topicIDs := maps.Clone(s.topicIDs)
	s.tasks.Go(func() {
		found := s.stableCheckpoints(asked, topicIDs)
		s.post(func() {
			s.opening = false
			for p, h := range sources {
				// An offset that was read before the partition went and came back may be out of date.
				if checkpoint, known := found[s.replaysOf(p)]; known && s.partitions[p] == h && !h.releasing {
					s.addPartition(s.replaysOf(p), checkpoint)
				}
			}
			s.startPeeks()
		})
	})
}

// stableCheckpoints fetches the partitions' committed offsets. It leaves out any that an open
// transaction may still change (KIP-447).
func (s *session) stableCheckpoints(partitions map[string][]int32, topicIDs map[string][16]byte) map[delivery.Partition]delivery.Checkpoint {
	group, names := kmsg.NewOffsetFetchRequestGroup(), map[[16]byte]string{}
	group.Group = s.config.Group
	for topic, indexes := range partitions {
		group.Topics, names[topicIDs[topic]] = append(group.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: topic, TopicID: topicIDs[topic], Partitions: indexes}), topic
	}
	request := kmsg.NewPtrOffsetFetchRequest()
	request.RequireStable, request.Groups = true, []kmsg.OffsetFetchRequestGroup{group}
	response, err := request.RequestWith(s.ctx, s.client)
	if err != nil || len(response.Groups) == 0 || response.Groups[0].ErrorCode != 0 {
		return nil // the next tick asks again
	}
	found := map[delivery.Partition]delivery.Checkpoint{}
	for _, topic := range response.Groups[0].Topics {
		for _, answer := range topic.Partitions {
			if answer.ErrorCode == 0 {
				found[delivery.Partition{Topic: cmp.Or(topic.Topic, names[topic.TopicID]), Index: answer.Partition}] = checkpointOf(answer)
			}
		}
	}
	return found
}

// recordReplayProgress queues a partition's processed replays for deletion.
func (s *session) recordReplayProgress(p delivery.Partition) {
	if h := s.partitions[p]; h != nil && s.isReplayTopic(p.Topic) && s.machine.FinishedBelow(p) > h.settled {
		h.settled = s.machine.FinishedBelow(p)
		s.deletableReplays[p] = h.settled
	}
}

// startDeletingReplays deletes processed replays in the background. What fails is tried again at a later tick.
func (s *session) startDeletingReplays() {
	if s.deleting || len(s.deletableReplays) == 0 {
		return
	}
	s.deleting = true
	deletable := maps.Clone(s.deletableReplays)
	s.tasks.Go(func() {
		finished := s.deleteReplays(s.ctx, deletable)
		s.post(func() {
			s.deleting = false
			maps.DeleteFunc(s.deletableReplays, func(p delivery.Partition, offset int64) bool { return finished && deletable[p] == offset })
		})
	})
}

// deleteReplays sends DeleteRecords, and reports whether it succeeded or failed for good.
func (w *worker) deleteReplays(ctx context.Context, before map[delivery.Partition]int64) bool {
	if len(before) == 0 {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	offsets := kadm.Offsets{}
	for p, offset := range before {
		offsets.AddOffset(p.Topic, p.Index, offset, -1)
	}
	answers, err := w.topics.admin.DeleteRecords(ctx, offsets)
	if err = cmp.Or(err, answers.Error()); errors.Is(err, kerr.TopicAuthorizationFailed) {
		w.warnOnce("replays that are done stay until the next `quipu dlq replay`: the worker needs the Delete right on their topic", "grant", deadletter.GrantCommand(w.config.Group))
	}
	return err == nil || isPermanent(err)
}

package sharefetch

import (
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/countdown"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/core/env"
	"quipu/core/protocol/auth"
	"quipu/core/protocol/wire"
	"quipu/core/replication/replica"
	"quipu/core/share/inflight"
	"quipu/core/share/sharepartition"
)

// commitTimeout is how long a request waits for its acknowledgements. They may still take effect after it.
const commitTimeout = 5 * time.Second

var errCommitTimedOut = apierr.New(kerr.RequestTimedOut, "the group's coordinator has not stored the acknowledgements in time, and may yet do so")

// Handler serves ShareFetch and ShareAcknowledge.
type Handler struct {
	clock      env.Clock
	guard      *guard.Guard
	settings   *settings.Node
	cluster    *meta.Manager
	replicas   *replica.Manager
	partitions *sharepartition.Manager
	sessions   map[sessionKey]*session
	// entries counts the partitions of all sessions.
	entries int
}

// NewHandler makes a handler with no sessions.
func NewHandler(cluster *meta.Manager, replicas *replica.Manager, partitions *sharepartition.Manager) *Handler {
	return &Handler{
		clock: replicas.Env.Clock, guard: replicas.Guard, settings: replicas.Settings, cluster: cluster, replicas: replicas,
		partitions: partitions, sessions: map[sessionKey]*session{},
	}
}

// Sessions counts the share sessions.
func (h *Handler) Sessions() int { return len(h.sessions) }

// operation is what the two requests have in common: a session, and a result for some of its partitions.
type operation struct {
	*Handler
	call    *wire.Call
	session *session
	results []*result
	byID    map[ids.Partition]*result
}

// result is one partition's part of a response.
type result struct {
	id   ids.Partition
	acks []inflight.Acknowledgement
	// ackErr is the outcome of acks, and err that of the fetch.
	ackErr, err error
	delivery    sharepartition.Delivery
}

func (op *operation) resultFor(id ids.Partition) *result {
	r := op.byID[id]
	if r == nil {
		if r = (&result{id: id}); op.byID == nil {
			op.byID = map[ids.Partition]*result{}
		}
		op.byID[id], op.results = r, append(op.results, r)
	}
	return r
}

func (op *operation) addAcknowledgement(id ids.Partition, first, last int64, types []int8) {
	r := op.resultFor(id)
	r.acks = append(r.acks, inflight.Acknowledgement{First: ids.Offset(first), Last: ids.Offset(last), Types: types})
}

// checkPartition fails unless the caller may read the partition, and this node leads it.
func (op *operation) checkPartition(id ids.Partition) error {
	topic := op.cluster.Image().TopicByID(id.Topic)
	if topic == nil {
		return kerr.UnknownTopicID
	}
	if err := op.call.Caller.Require(auth.Read, auth.Topic(topic.Name)); err != nil {
		return err
	}
	_, err := op.replicas.Leader(id, ids.NoEpoch)
	return err
}

// acknowledge applies each partition's acknowledgements, and calls then, now or later, when all have their outcome.
func (op *operation) acknowledge(renewing, closing bool, then func()) {
	var timer env.Timer
	ended := false
	end := func() {
		if !ended {
			if ended = true; timer != nil {
				timer.Stop()
			}
			then()
		}
	}
	acknowledged := slices.DeleteFunc(slices.Clone(op.results), func(r *result) bool { return r.acks == nil })
	countdown.Each(len(acknowledged), func(i int, finished func()) {
		r := acknowledged[i]
		r.ackErr = errCommitTimedOut
		op.acknowledgePartition(r, renewing, closing, func(err error) {
			if !ended {
				r.ackErr = err
			}
			finished()
		})
	}, end)
	if !ended {
		timer = op.clock.After(commitTimeout, end)
	}
}

func (op *operation) acknowledgePartition(r *result, renewing, closing bool, done func(error)) {
	switch e, err := op.session.byID[r.id], cmp.Or(inflight.Validate(r.acks, renewing), op.checkPartition(r.id)); {
	case err != nil:
		done(err)
	case e == nil || e.partition == nil || e.partition.Err() != nil:
		done(sharepartition.ErrNotHeld)
	default:
		e.partition.Acknowledge(op.session.member, r.acks, closing, done)
	}
}

// ShareAcknowledge accepts, releases, rejects or renews records, and answers once that is committed. It may also close the session.
func (h *Handler) ShareAcknowledge(call *wire.Call, request *kmsg.ShareAcknowledgeRequest) {
	op := &operation{Handler: h, call: call}
	key, err := keyOf(request.GroupID, request.MemberID)
	if err == nil && request.ShareSessionEpoch == initialEpoch {
		err = apierr.New(kerr.InvalidShareSessionEpoch, "only ShareFetch opens a session")
	}
	if err == nil {
		op.session, err = h.resume(key, request.ShareSessionEpoch)
	}
	if err != nil {
		call.Reply(&kmsg.ShareAcknowledgeResponse{ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)})
		return
	}
	for _, topic := range request.Topics {
		for _, p := range topic.Partitions {
			for _, batch := range p.AcknowledgementBatches {
				op.addAcknowledgement(ids.Partition{Topic: topic.TopicID, Index: p.Partition}, batch.FirstOffset, batch.LastOffset, batch.AcknowledgeTypes)
			}
		}
	}
	closing := request.ShareSessionEpoch == finalEpoch
	op.acknowledge(request.IsRenewAck, closing, func() { call.Reply(op.acknowledgeResponse()) })
	if closing {
		op.session.close()
	}
}

func (op *operation) acknowledgeResponse() *kmsg.ShareAcknowledgeResponse {
	response := &kmsg.ShareAcknowledgeResponse{AcquisitionLockTimeoutMillis: int32(op.lockDuration().Milliseconds())}
	var hints leaderHints
	for _, results := range byTopic(op.results) {
		topic := kmsg.ShareAcknowledgeResponseTopic{TopicID: results[0].id.Topic}
		for _, r := range results {
			answer := kmsg.ShareAcknowledgeResponseTopicPartition{Partition: r.id.Index, ErrorCode: apierr.Code(r.ackErr), ErrorMessage: apierr.Message(r.ackErr)}
			answer.CurrentLeader.LeaderID, answer.CurrentLeader.LeaderEpoch = hints.find(op, r)
			topic.Partitions = append(topic.Partitions, answer)
		}
		response.Topics = append(response.Topics, topic)
	}
	for _, node := range hints {
		response.NodeEndpoints = append(response.NodeEndpoints, kmsg.ShareAcknowledgeResponseNodeEndpoint(node))
	}
	return response
}

func (op *operation) lockDuration() time.Duration {
	return op.partitions.Settings(op.session.group).RecordLockDuration
}

package letter

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/core/coordinator/share"
	"quipu/core/coordinator/share/progress"
	"quipu/core/delivery"
	"quipu/core/protocol/auth"
	"quipu/core/replication/replica"
	"quipu/core/storage/record"
)

const (
	// MaxBytes is the size of the largest dead letter.
	MaxBytes = 96 << 20
	// timeout is how long a topic may take to be made, or a batch to be committed.
	timeout = 5 * time.Second
)

// keepLetters are the settings of a topic that is made for dead letters. A letter stays until someone deletes it.
var keepLetters = []meta.Edit{
	{Name: "cleanup.policy", Value: "delete"}, {Name: "retention.ms", Value: "-1"}, {Name: "retention.bytes", Value: "-1"},
	{Name: "max.message.bytes", Value: strconv.Itoa(MaxBytes)},
}

// Target is where a group's letters from one partition go.
type Target struct {
	Topic string
	// WithContents says that they have their records' keys, values and headers.
	WithContents bool

	partition ids.Partition
	settings  *settings.Topic
}

// Sender finds the topics of letters, and writes to them. It belongs on the loop.
type Sender struct {
	Cluster  *meta.Manager
	Replicas *replica.Manager
	Peers    *share.Peers
	// Policy is nil on a node that does not authenticate.
	Policy *auth.Policy
}

// FindTarget gives the target for letters of records that a holder had last, and makes its topic if need be.
// It calls done, now or later. With neither a target nor an error, there is no letter to write: the group wants
// none, or the record is in the group's own dead-letter topic, where a letter would be delivered again without end.
func (s *Sender) FindTarget(from Source, group *settings.Share, holder progress.Holder, done func(*Target, error)) {
	found := func(topic *meta.Topic, err error) {
		if err != nil {
			done(nil, err)
			return
		}
		done(&Target{
			Topic: topic.Name, WithContents: group.CopyRecord, settings: s.settingsOf(topic),
			partition: ids.Partition{Topic: topic.ID, Index: from.Partition % int32(len(topic.Partitions))},
		}, nil)
	}
	switch name := cmp.Or(group.DeadLetterTopic, s.defaultName(from.Group)); {
	case group.NoDeadLetters || name == from.Topic:
		done(nil, nil)
	case group.DeadLetterTopic == "":
		s.findDefault(name, from.Group, holder, found)
	default:
		s.findNamed(name, found)
	}
}

func (s *Sender) settingsOf(topic *meta.Topic) *settings.Topic {
	return s.Replicas.Settings.Topic(s.Cluster.Image().DefaultsFor(s.Replicas.Self), topic.Settings)
}

// defaultName is dlq.GROUP, or the other name under which that has been made.
func (s *Sender) defaultName(group string) string {
	if fallback := delivery.FallbackTopicName("dlq", group); s.Cluster.Image().Topic(fallback) != nil {
		return fallback
	}
	return delivery.TopicName("dlq", group, delivery.MaxTopicName)
}

func (s *Sender) callerOf(holder progress.Holder) *auth.Caller {
	switch {
	case s.Policy == nil:
		return nil
	case holder.Certified:
		return s.Policy.CertificateCaller(strings.TrimPrefix(holder.Principal, auth.UserPrefix), holder.Host)
	}
	return s.Policy.Caller(cmp.Or(holder.Principal, auth.Anonymous), holder.Host)
}

func (s *Sender) findDefault(name, group string, holder progress.Holder, done func(*meta.Topic, error)) {
	caller, topic := s.callerOf(holder), s.Cluster.Image().Topic(name)
	denied := func(right string) {
		done(nil, fmt.Errorf("%s, who last held the record, lacks the %s right on topic %s", caller.Principal(), right, name))
	}
	switch {
	case topic == nil && !caller.May(auth.Create, auth.Topic(name)) && !caller.May(auth.Create, auth.Cluster):
		if caller.May(auth.Write, auth.Topic(name)) {
			denied("Create")
		} else {
			denied("Create right and the Write")
		}
	case topic == nil:
		s.create(name, func(err error) {
			if fallback := delivery.FallbackTopicName("dlq", group); errors.Is(err, kerr.InvalidTopicException) && name != fallback {
				s.findDefault(fallback, group, holder, done) // the name collides with another topic's
			} else if err != nil {
				done(nil, err)
			} else {
				s.findDefault(name, group, holder, done)
			}
		})
	case !caller.May(auth.Write, auth.Topic(name)):
		denied("Write")
	case caller.May(auth.AlterConfigs, auth.Topic(name)):
		s.disableRetention(topic, func() { done(topic, nil) })
	default:
		done(topic, nil)
	}
}

// disableRetention is for a default topic that a client has made, as by asking for it, and whose letters would expire.
// A value that was set on the topic itself is an operator's choice, and stays.
func (s *Sender) disableRetention(topic *meta.Topic, done func()) {
	change := meta.ConfigChange{Resource: meta.Resource{Kind: meta.TopicResource, Name: topic.Name}}
	for _, edit := range keepLetters {
		if _, set := topic.Settings[edit.Name]; !set {
			change.Edits = append(change.Edits, edit)
		}
	}
	if len(change.Edits) == 0 {
		done()
		return
	}
	s.Cluster.AlterConfigs(change, timeout, func(error) { done() }) // the next letter tries again
}

func (s *Sender) findNamed(name string, done func(*meta.Topic, error)) {
	image := s.Cluster.Image()
	node, topic := s.Replicas.Settings.Live(image.DefaultsFor(s.Replicas.Self)), image.Topic(name)
	switch {
	case !strings.HasPrefix(name, node.DeadLetterPrefix):
		done(nil, fmt.Errorf("topic %s does not begin with the errors.deadletterqueue.topic.name.prefix, %q", name, node.DeadLetterPrefix))
	case topic == nil && !node.AutoCreateDeadLetterTopics:
		done(nil, fmt.Errorf("topic %s does not exist, and errors.deadletterqueue.auto.create.topics.enable is false", name))
	case topic == nil:
		s.create(name, func(err error) {
			if err != nil {
				done(nil, err)
			} else {
				s.findNamed(name, done)
			}
		})
	case !s.settingsOf(topic).TakesDeadLetters:
		done(nil, fmt.Errorf("topic %s does not have errors.deadletterqueue.group.enable=true", name))
	default:
		done(topic, nil)
	}
}

func (s *Sender) create(name string, done func(error)) {
	spec := meta.TopicSpec{Name: name, Partitions: 1, ReplicationFactor: meta.Default, Settings: map[string]string{"errors.deadletterqueue.group.enable": "true"}}
	for _, edit := range keepLetters {
		spec.Settings[edit.Name] = edit.Value
	}
	s.Cluster.CreateTopic(spec, timeout, func(_ *meta.Topic, err error) {
		if err != nil && s.Cluster.Image().Topic(name) == nil {
			done(fmt.Errorf("topic %s cannot be made: %w", name, err))
		} else {
			done(nil)
		}
	})
}

// Send has the target's leader append a batch, and calls done later: with nil once that is committed.
func (s *Sender) Send(to *Target, batch []byte, done func(error)) {
	var leader *meta.Node
	if image := s.Cluster.Image(); image.Partition(to.partition) != nil {
		leader = image.Node(image.Partition(to.partition).Leader)
	}
	s.Peers.CallNode(leader, share.Request{Kind: share.Append, Partition: to.partition, Batch: batch}, timeout, func(_ *share.Response, err error) {
		if err != nil {
			err = fmt.Errorf("topic %s takes no writes just now: %w", to.Topic, err)
		}
		done(err)
	})
}

// Append serves another node's Send, or this one's.
func (s *Sender) Append(request *share.Request, respond func(*share.Response)) {
	leader, err := s.Replicas.Leader(request.Partition, ids.NoEpoch)
	if err != nil {
		respond(share.Failure(err))
		return
	}
	batch, err := record.Parse(request.Batch)
	if err != nil {
		respond(share.Failure(apierr.New(kerr.CorruptMessage, "%v", err)))
		return
	}
	info, err := leader.Append(&batch, replica.AcksAll, nil)
	if err != nil {
		respond(share.Failure(err))
		return
	}
	leader.Await(info.NextOffset, replica.AcksAll, s.Replicas.Env.Clock.Now()+timeout, responder(respond))
}

// responder answers a peer when its batch is committed. It implements [replica.Waiter].
type responder func(*share.Response)

func (respond responder) Complete(err error) { respond(share.Failure(err)) }

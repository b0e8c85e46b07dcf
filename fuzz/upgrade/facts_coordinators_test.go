package upgrade

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/fuzz/harness"
)

var (
	classicGroup  = groupFact("traditional", "classic")
	consumerGroup = groupFact("modern", "consumer", kgo.ServerSideBalancer())
)

// groupFact is a group whose member has read two of three records from the topic of its name, and has left.
func groupFact(name, protocol string, options ...kgo.Opt) fact {
	join := func(s *stage) *kgo.Client {
		return s.Client(append([]kgo.Opt{kgo.ConsumerGroup(name), kgo.ConsumeTopics(name), kgo.DisableAutoCommit()}, options...)...)
	}
	next := func(s *stage, member *kgo.Client) *kgo.Record {
		fetches := member.PollRecords(s.ctx(), 1)
		s.check(fetches.Err())
		return fetches.Records()[0]
	}
	return fact{
		name: "the offsets of a group of the " + protocol + " protocol",
		write: func(s *stage) {
			s.CreateTopic(name, 1)
			s.put(name, kgo.StringRecord("first"), kgo.StringRecord("second"), kgo.StringRecord("third"))
			member := join(s)
			defer member.Close()
			for range 2 {
				s.check(member.CommitRecords(kgo.PreCommitFnContext(s.ctx(), func(request *kmsg.OffsetCommitRequest) error {
					request.Topics[0].Partitions[0].Metadata = new("a note")
					return nil
				}), next(s, member)))
			}
		},
		find: func(s *stage) {
			same(s.T, "the commit", `2 "a note"`, commitOf(s, name, name))
			listed, err := s.Admin().ListGroupsByType(s.ctx(), []string{protocol})
			s.check(err)
			same(s.T, "the group's state", "Empty", listed[name].State)
		},
		use: func(s *stage) { same(s.T, "where a member goes on", "third", string(next(s, join(s)).Value)) },
	}
}

func commitOf(s *stage, group, topic string) string {
	offsets, err := s.Admin().FetchOffsets(s.ctx(), group)
	s.check(err, offsets.Error())
	commit, found := offsets.Lookup(topic, 0)
	if !found {
		return "none"
	}
	return fmt.Sprintf("%d %q", commit.At, commit.Metadata)
}

// transactionTimeout is the longest that a node allows by default.
const transactionTimeout = 15 * time.Minute

type producer struct {
	ID    int64
	Epoch int16
}

// Each transactional id is named after what became of its transaction. The open one also has a group's offset.
var transactions = fact{
	name: "a committed, an aborted and an open transaction",
	write: func(s *stage) {
		s.CreateTopic("payments", 1)
		begin := func(id string) *kgo.Client {
			client := s.Client(kgo.TransactionalID(id), kgo.TransactionTimeout(transactionTimeout), kgo.DefaultProduceTopic("payments"))
			s.check(client.BeginTransaction(), client.ProduceSync(s.ctx(), kgo.StringRecord(id)).FirstErr())
			return client
		}
		s.check(begin("committed").EndTransaction(s.ctx(), kgo.TryCommit))
		awaitEnd(s, "payments", 2) // the marker is written after the answer
		s.check(begin("aborted").EndTransaction(s.ctx(), kgo.TryAbort))
		awaitEnd(s, "payments", 4)
		client := begin("open")
		id, epoch, err := client.ProducerID(s.ctx())
		s.check(err)
		s.note("open transaction", producer{id, epoch})
		s.put("payments", kgo.StringRecord("behind the open one"))

		metadata, err := s.Node(1).Metadata("payments")
		s.check(err)
		commit := kmsg.NewPtrTxnOffsetCommitRequest()
		commit.TransactionalID, commit.Group, commit.ProducerID, commit.ProducerEpoch = "open", "payers", id, epoch
		commit.Topics = []kmsg.TxnOffsetCommitRequestTopic{{
			Topic: "payments", TopicID: metadata.Topics[0].TopicID,
			Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: 1, LeaderEpoch: -1, Metadata: new("in a transaction")}},
		}}
		response, err := commit.RequestWith(s.ctx(), client)
		s.check(err)
		s.check(kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode))
	},
	find: func(s *stage) {
		want := map[string]string{"committed": "CompleteCommit", "aborted": "CompleteAbort", "open": "Ongoing"}
		described, err := s.Admin().DescribeTransactions(s.ctx(), "committed", "aborted", "open")
		s.check(err)
		got := map[string]string{}
		described.Each(func(d kadm.DescribedTransaction) { got[d.TxnID] = d.State })
		same(s.T, "the states", want, got)
		s.holds("payments", "0:=committed", "2:=aborted", "4:=open", "5:=behind the open one")
		same(s.T, "the committed records", "committed\n", s.quipu("", "consume", "payments", "--isolation", "read-committed", "--exit-at-end"))
		same(s.T, "the offset in the open transaction", "none", commitOf(s, "payers", "payments"))
	},
	use: func(s *stage) {
		open := noted[producer](s, "open transaction")
		response, err := (&kmsg.EndTxnRequest{TransactionalID: "open", ProducerID: open.ID, ProducerEpoch: open.Epoch, Commit: true}).RequestWith(s.ctx(), s.Client())
		s.check(err)
		s.check(kerr.ErrorForCode(response.ErrorCode))
		awaitEnd(s, "payments", 7)
		same(s.T, "the committed records", []string{"0:=committed", "4:=open", "5:=behind the open one"},
			spell(s.Read("payments", kgo.FetchIsolationLevel(kgo.ReadCommitted()))))
		harness.Eventually(s.T, "the transaction's offset to count", func() error {
			if got := commitOf(s, "payers", "payments"); got != `1 "in a transaction"` {
				return fmt.Errorf("the commit is %s", got)
			}
			return nil
		})
	},
}

func awaitEnd(s *stage, topic string, want int64) {
	harness.Eventually(s.T, fmt.Sprint(topic, " to end at ", want), func() error {
		if end := s.Ends(topic)[0]; end != want {
			return fmt.Errorf("it ends at %d", end)
		}
		return nil
	})
}

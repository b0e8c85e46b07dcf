//go:build interop

package interop

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

const (
	events          = "events"
	eventPartitions = 4
	roundRecords    = 400

	// quickHeartbeats has members of the consumer protocol hear of changes soon.
	quickHeartbeats = "group.consumer.heartbeat.interval.ms=300"
)

// A groupStory takes one client's group through its life.
type groupStory struct {
	client
	t       *testing.T
	cluster *harness.Cluster
	admin   *kadm.Client
	sent    int
}

func TestEachClientProducesSharesAGroupAndResumesFromItsCommit(t *testing.T) {
	t.Parallel()
	for _, client := range clients {
		t.Run(client.name, func(t *testing.T) {
			t.Parallel()
			cluster := harness.Start(t, 3, quickHeartbeats)
			cluster.CreateTopic(events, eventPartitions)
			story := &groupStory{client: client, t: t, cluster: cluster, admin: cluster.Admin()}
			story.play()
		})
	}
}

func (s *groupStory) play() {
	harness.Run(s.t, s.nextRound(), s.program(s.t, "produce", s.cluster.Brokers(), events)).OK()
	first := s.join(s.t, s.cluster, events)
	s.awaitCommitted()

	second := s.join(s.t, s.cluster, events)
	s.awaitSharing(2)
	s.writeRound()
	s.awaitCommitted()
	first.Signal(syscall.SIGTERM)
	first.OK()
	shared := len(second.Lines())

	s.awaitSharing(1)
	s.writeRound()
	s.awaitCommitted()
	second.Signal(syscall.SIGTERM)
	second.OK()

	// The commit must outlive the coordinator's memory.
	s.cluster.KillAll()
	s.cluster.StartAll()
	s.writeRound()
	third := s.join(s.t, s.cluster, events)
	s.awaitCommitted()
	third.Signal(syscall.SIGTERM)
	third.OK()

	if shared == 0 || shared == roundRecords {
		s.t.Errorf("the second member read %d of the %d records that two were to share", shared, roundRecords)
	}
	stored := s.cluster.Read(events)
	var values []string
	for _, record := range stored {
		values = append(values, string(record.Value))
	}
	sameLines(s.t, "the topic's values", strings.Fields(scenario.Numbers(0, s.sent)), values)
	sameLines(s.t, "what the members printed", asPrinted(stored), slices.Concat(first.Lines(), second.Lines(), third.Lines()))
}

func (s *groupStory) nextRound() string {
	s.sent += roundRecords
	return scenario.Numbers(s.sent-roundRecords, s.sent)
}

// writeRound uses our own producer, which starts much sooner than some.
func (s *groupStory) writeRound() {
	var records []*kgo.Record
	for i, number := range strings.Fields(s.nextRound()) {
		records = append(records, &kgo.Record{Partition: int32(i % eventPartitions), Key: []byte(number), Value: []byte(number)})
	}
	s.cluster.Write(events, records...)
}

// awaitSharing waits until the group is stable, with its partitions split evenly
// among that many members.
func (s *groupStory) awaitSharing(members int) {
	s.t.Helper()
	harness.Eventually(s.t, fmt.Sprint(members, " members to share the partitions"), func() error {
		state, shares, err := s.describe()
		if err == nil && (state != "Stable" || !slices.Equal(shares, slices.Repeat([]int{eventPartitions / members}, members))) {
			err = fmt.Errorf("the group is %s, and its members have %v partitions", state, shares)
		}
		return err
	})
}

// describe asks about the group in the way that only its protocol answers.
func (s *groupStory) describe() (state string, shares []int, err error) {
	if s.protocol == "consumer" {
		groups, err := s.admin.DescribeConsumerGroups(harness.Context(s.t), s.name)
		for _, member := range groups[s.name].Members {
			shares = append(shares, len(member.Assignment[events]))
		}
		return groups[s.name].State, shares, err
	}
	groups, err := s.admin.DescribeGroups(harness.Context(s.t), s.name)
	for _, member := range groups[s.name].Members {
		share := 0
		if assigned, ok := member.Assigned.AsConsumer(); ok && len(assigned.Topics) > 0 {
			share = len(assigned.Topics[0].Partitions)
		}
		shares = append(shares, share)
	}
	return groups[s.name].State, shares, err
}

// awaitCommitted waits until the group has committed all that the topic holds now.
func (s *groupStory) awaitCommitted() {
	s.t.Helper()
	harness.Eventually(s.t, "the group to commit everything", committedUpTo(s.t, s.cluster, s.name, events, s.cluster.Ends(events)))
}

// committedUpTo returns a check that the group's commits have reached the ends.
func committedUpTo(t *testing.T, cluster *harness.Cluster, group, topic string, ends map[int32]int64) func() error {
	admin := cluster.Admin()
	return func() error {
		commits, err := admin.FetchOffsets(harness.Context(t), group)
		for partition, end := range ends {
			if commit := commits[topic][partition]; err == nil && end > 0 && commit.At < end {
				err = errors.Join(fmt.Errorf("partition %d is at %d of %d", partition, commit.At, end), commit.Err)
			}
		}
		return err
	}
}

// asPrinted returns the lines that a consumer prints for the records.
func asPrinted(records []*kgo.Record) (lines []string) {
	for _, record := range records {
		lines = append(lines, fmt.Sprintf("%d %d %s %s", record.Partition, record.Offset, record.Key, record.Value))
	}
	return lines
}

// sameLines compares lines in any order, and shows the first that differ.
func sameLines(t *testing.T, what string, want, got []string) {
	t.Helper()
	want, got = slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got))
	if slices.Equal(want, got) {
		return
	}
	at := 0
	for at < min(len(want), len(got)) && want[at] == got[at] {
		at++
	}
	t.Errorf("%s: %d lines, want %d (-want +got):\n%s", what, len(got), len(want),
		cmp.Diff(want[at:min(len(want), at+10)], got[at:min(len(got), at+10)]))
}

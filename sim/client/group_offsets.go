package client

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The versions of OffsetCommit and OffsetFetch that brought something new.
const (
	offsetFetchWithRequireStable = 7
	commitWithMemberEpoch        = 9

	// OffsetsByTopicID is the first version of both that names topics by id.
	OffsetsByTopicID = 10
)

// CommittedOffset is a group's committed offset in a partition. The offset is -1 if there is none.
type CommittedOffset struct {
	Partition Partition
	Offset    int64
	Metadata  string
}

// requestGroupCoordinator is [Metadata.RequestCoordinator] for a request that a group's coordinator may hold for as long as wait.
func (o *Offsets) requestGroupCoordinator(group string, request kmsg.Request, wait time.Duration) (kmsg.Response, error) {
	address, err := o.client.Metadata.Coordinator(GroupCoordinator, group)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	response, err := o.client.RequestWithWait(address, request, wait)
	if err != nil {
		o.client.Metadata.ForgetCoordinator(GroupCoordinator, group)
	}
	return response, err
}

// coordinatorError turns an error code into an error, and forgets the coordinator if the code says that it has moved.
func (o *Offsets) coordinatorError(group string, code int16) error {
	err := kerr.ErrorForCode(code)
	if OneOf(err, kerr.NotCoordinator, kerr.CoordinatorNotAvailable) {
		o.client.Metadata.ForgetCoordinator(GroupCoordinator, group)
	}
	return err
}

// ensureTopicsKnown fetches the metadata of topics that the client has not seen, since newer requests need their ids.
func (o *Offsets) ensureTopicsKnown(partitions ...Partition) error {
	if err := o.client.Versions.Handshake(); err != nil {
		return fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	if o.client.Versions.Version(kmsg.Metadata) < MetadataWithIDs {
		o.client.Versions.AtMost(kmsg.OffsetCommit, OffsetsByTopicID-1)
		o.client.Versions.AtMost(kmsg.OffsetFetch, OffsetsByTopicID-1)
	}
	for _, p := range partitions {
		if len(o.client.Metadata.Partitions(p.Topic)) > 0 {
			continue
		}
		if err := o.client.Metadata.Refresh(p.Topic); err != nil {
			return fmt.Errorf("%w: %w", ErrNotSent, err)
		}
	}
	return nil
}

// Commit sends one OffsetCommit, and returns the result for each offset.
func (o *Offsets) Commit(group string, as Membership, offsets []CommittedOffset) []error {
	all := func(err error) []error { return slices.Repeat([]error{err}, len(offsets)) }
	request := &kmsg.OffsetCommitRequest{Group: group, Generation: as.Epoch, MemberID: as.ID, InstanceID: as.InstanceID, RetentionTimeMillis: cmp.Or(as.Retention.Milliseconds(), -1)}
	for _, c := range offsets {
		if err := o.ensureTopicsKnown(c.Partition); err != nil {
			return all(err)
		}
		request.Topics = append(request.Topics, kmsg.OffsetCommitRequestTopic{
			Topic: c.Partition.Topic, TopicID: o.client.Metadata.TopicID(c.Partition.Topic),
			Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Partition: c.Partition.Index, Offset: c.Offset, LeaderEpoch: -1, Metadata: &c.Metadata}},
		})
	}
	answer, err := o.requestGroupCoordinator(group, request, 0)
	if err != nil {
		return all(err)
	}
	var outcomes []error
	for _, topic := range answer.(*kmsg.OffsetCommitResponse).Topics {
		for _, p := range topic.Partitions {
			outcomes = append(outcomes, o.coordinatorError(group, p.ErrorCode))
		}
	}
	if len(outcomes) != len(offsets) {
		o.client.ReportBadResponse("a commit of %d offsets got %d answers", len(offsets), len(outcomes))
		return all(kerr.RequestTimedOut)
	}
	return outcomes
}

// DeleteGroup sends one DeleteGroups, which deletes a group with all its offsets.
func (o *Offsets) DeleteGroup(group string) error {
	answer, err := o.requestGroupCoordinator(group, &kmsg.DeleteGroupsRequest{Groups: []string{group}}, 0)
	if err != nil {
		return err
	}
	return o.coordinatorError(group, answer.(*kmsg.DeleteGroupsResponse).Groups[0].ErrorCode)
}

// Delete sends one OffsetDelete.
func (o *Offsets) Delete(group string, p Partition) error {
	answer, err := o.requestGroupCoordinator(group, &kmsg.OffsetDeleteRequest{Group: group, Topics: []kmsg.OffsetDeleteRequestTopic{
		{Topic: p.Topic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: p.Index}}},
	}}, 0)
	if err != nil {
		return err
	}
	response := answer.(*kmsg.OffsetDeleteResponse)
	if response.ErrorCode != 0 {
		return o.coordinatorError(group, response.ErrorCode)
	}
	return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
}

// MayHaveCommitted reports whether an offset commit or deletion that failed with err has an unknown outcome.
func MayHaveCommitted(err error) bool {
	_, answered := errors.AsType[*kerr.Error](err)
	return !errors.Is(err, ErrNotSent) && (!answered || OneOf(err, kerr.NotCoordinator, kerr.CoordinatorNotAvailable, kerr.RequestTimedOut))
}

// Fetch sends one OffsetFetch to a group's coordinator. With stable, an offset that an
// open transaction may change is an error (KIP-447).
func (o *Offsets) Fetch(group string, partitions []Partition, stable bool) ([]CommittedOffset, error) {
	address, err := o.client.Metadata.Coordinator(GroupCoordinator, group)
	if err != nil {
		return nil, err
	}
	offsets, err := o.FetchAt(address, group, partitions, stable)
	if err != nil && !errors.Is(err, kerr.UnstableOffsetCommit) {
		o.client.Metadata.ForgetCoordinator(GroupCoordinator, group)
	}
	return offsets, err
}

// FetchAt is Fetch from a broker that the caller takes for the coordinator.
func (o *Offsets) FetchAt(address, group string, partitions []Partition, stable bool) ([]CommittedOffset, error) {
	if err := o.ensureTopicsKnown(partitions...); err != nil {
		return nil, err
	}
	if stable {
		o.client.Versions.AtLeast(kmsg.OffsetFetch, offsetFetchWithRequireStable)
	}
	request := &kmsg.OffsetFetchRequest{Group: group, RequireStable: stable, Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1}}}
	for _, p := range partitions {
		request.Topics = append(request.Topics, kmsg.OffsetFetchRequestTopic{Topic: p.Topic, Partitions: []int32{p.Index}})
		request.Groups[0].Topics = append(request.Groups[0].Topics,
			kmsg.OffsetFetchRequestGroupTopic{Topic: p.Topic, TopicID: o.client.Metadata.TopicID(p.Topic), Partitions: []int32{p.Index}})
	}
	answer, err := o.client.Request(address, request)
	if err != nil {
		return nil, err
	}
	found, err := fetchedOffsets(answer.(*kmsg.OffsetFetchResponse))
	if !Retriable(err) || err == nil && len(found) != len(partitions) {
		o.client.ReportBadResponse("a fetch of the offsets of %v in group %q gave %v and error %v", partitions, group, found, err)
		return nil, kerr.RequestTimedOut
	}
	for i := range found {
		found[i].Partition = partitions[i]
	}
	return found, err
}

// fetchedOffsets reads a response of any version. It does not fill in the partitions.
func fetchedOffsets(response *kmsg.OffsetFetchResponse) (found []CommittedOffset, err error) {
	code := response.ErrorCode
	var answers []kmsg.OffsetFetchResponseTopicPartition
	for _, topic := range response.Topics {
		answers = append(answers, topic.Partitions...)
	}
	for _, group := range response.Groups {
		code = group.ErrorCode
		for _, topic := range group.Topics {
			for _, p := range topic.Partitions {
				answers = append(answers, kmsg.OffsetFetchResponseTopicPartition(p))
			}
		}
	}
	for _, p := range answers {
		if p.ErrorCode != 0 || p.Metadata == nil {
			return nil, kerr.ErrorForCode(p.ErrorCode)
		}
		found = append(found, CommittedOffset{Offset: p.Offset, Metadata: *p.Metadata})
	}
	return found, kerr.ErrorForCode(code)
}

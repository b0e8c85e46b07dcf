package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	groups = 16
	// commitVersion is the first flexible one.
	commitVersion = 8
	// commitBytes is about what a commit adds to the coordinator's log.
	commitBytes = 150
)

// committer commits one offset after another for a group without members.
type committer struct {
	conn     *conn
	request  *kmsg.OffsetCommitRequest
	frame    []byte
	response kmsg.OffsetCommitResponse
	// committed is the last offset that was acknowledged.
	committed int64
}

func runOffsets(ctx context.Context, r *round) (err error) {
	names := make([]string, groups)
	for i := range names {
		names[i] = fmt.Sprint(r.topic.name, "-", i)
	}
	defer func() {
		ctx, cancel := cleanupContext(ctx)
		defer cancel()
		_, deleteErr := r.topic.admin.DeleteGroups(ctx, names...)
		err = errors.Join(err, deleteErr)
	}()
	var committers [groups]*committer
	if _, err := sumInParallel(groups, func(i int) (int, error) {
		return 0, retry(ctx, requestTimeout, func() (err error) {
			committers[i], err = r.topic.newCommitter(ctx, names[i])
			return err
		})
	}); err != nil {
		return err
	}
	allowance := r.allowance(groups * commitBytes)
	if err := r.measure(offsets, Commits, func(deadline time.Time, took *Histogram) (float64, error) {
		return sumInParallel(groups, func(i int) (done int, err error) {
			for due := time.Now(); err == nil && due.Before(deadline) && int64(done) < allowance; due = time.Now() {
				err = committers[i].commit()
				took.since(due)
				done++
			}
			return done, err
		})
	}); err != nil {
		return err
	}
	_, err = sumInParallel(groups, func(i int) (int, error) { return 0, committers[i].readBack(ctx, r.topic) })
	return err
}

// newCommitter finds the group's coordinator, and has it take a first commit.
func (t *topic) newCommitter(ctx context.Context, group string) (*committer, error) {
	found := t.admin.FindGroupCoordinators(ctx, group)[group]
	if found.Err != nil {
		return nil, fmt.Errorf("finding the coordinator of %s: %w", group, found.Err)
	}
	connection, err := t.dial(ctx, address(found.Host, found.Port))
	if err != nil {
		return nil, err
	}
	c := t.committerOn(connection, group)
	if err := c.commit(); err != nil {
		_ = connection.Close()
		return nil, err
	}
	return c, nil
}

func (t *topic) committerOn(connection *conn, group string) *committer {
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Version, request.Group, request.Generation = commitVersion, group, -1
	request.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: t.name, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{LeaderEpoch: -1}}}}
	return &committer{conn: connection, request: request, response: kmsg.OffsetCommitResponse{Version: commitVersion}}
}

func (c *committer) commit() error {
	c.request.Topics[0].Partitions[0].Offset = c.committed + 1
	c.frame = formatter.AppendRequest(c.frame[:0], c.request, 0)
	err := c.conn.exchange(c.frame, &c.response)
	if topics := c.response.Topics; err == nil && (len(topics) != 1 || len(topics[0].Partitions) != 1) {
		err = errNotOnePartition
	} else if err == nil {
		err = kerr.ErrorForCode(topics[0].Partitions[0].ErrorCode)
	}
	if err != nil {
		return fmt.Errorf("committing for %s: %w", c.request.Group, err)
	}
	c.committed++
	return nil
}

func (c *committer) readBack(ctx context.Context, t *topic) error {
	fetched, err := t.admin.FetchOffsets(ctx, c.request.Group)
	if err = cmp.Or(err, fetched.Error()); err != nil {
		return fmt.Errorf("fetching the offset of %s: %w", c.request.Group, err)
	}
	if got, _ := fetched.Lookup(t.name, 0); got.At != c.committed {
		return fmt.Errorf("group %s is at offset %d, but %d was acknowledged", c.request.Group, got.At, c.committed)
	}
	return nil
}

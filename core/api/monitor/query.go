package monitor

import (
	"fmt"
	"slices"

	"quipu/core/base/ids"
	"quipu/core/coordinator/group"
	"quipu/core/coordinator/share"
	"quipu/core/env"
	"quipu/core/replication/replica"
	"quipu/core/storage/log"
	"quipu/core/storage/producerstate"
)

const (
	// maxGroupEntries bounds the groups and offsets that one node lists, and so
	// the time for which that holds its loop.
	maxGroupEntries = 20_000
	// pageBytes is how much of a log one result holds, unless its first batch is
	// larger. One over maxBatchBytes is left out.
	pageBytes, maxBatchBytes = 256 << 10, 16 << 20
)

// Query asks a node for any of several things.
type Query struct {
	Status bool `cbor:"1,keyasint,omitempty"`
	// ReplicasOf names the topics whose replicas on the node are wanted.
	ReplicasOf []ids.Topic `cbor:"2,keyasint,omitempty"`
	// Groups asks for all that the node coordinates, and Group for one with its members.
	Groups bool    `cbor:"3,keyasint,omitempty"`
	Group  *string `cbor:"4,keyasint,omitempty"`
	// Page is for a partition's leader.
	Page *Position `cbor:"5,keyasint,omitempty"`
	// FirstRecords is for the partitions' leader, and is not asked together with Page.
	FirstRecords []Position `cbor:"6,keyasint,omitempty"`
	// Shares goes with Group alone. It has the leaders of a share group's partitions asked for their part of each status.
	Shares bool `cbor:"7,keyasint,omitempty"`
}

// Position is an offset in a partition.
type Position struct {
	Partition ids.Partition `cbor:"1,keyasint"`
	Offset    ids.Offset    `cbor:"2,keyasint"`
	// Peek asks for only the batch that holds it.
	Peek bool `cbor:"3,keyasint,omitempty"`
	// NotBefore, unless it is 0, lets a Page start later than Offset: at the first record whose timestamp is not before it.
	// An older release ignores it, so the caller must still look at each record's timestamp.
	NotBefore int64 `cbor:"4,keyasint,omitempty"`
}

// Result has what a [Query] asked for, unless it has a Failure. Replicas are in order of partition.
type Result struct {
	Failure  string           `cbor:"1,keyasint,omitempty"`
	Status   Status           `cbor:"2,keyasint"`
	Replicas []replica.Status `cbor:"3,keyasint,omitempty"`
	Groups   []group.Summary  `cbor:"4,keyasint,omitempty"`
	// MoreGroups says that some are left out: there are too many, or they are being loaded.
	MoreGroups bool `cbor:"5,keyasint,omitempty"`
	Page       Page `cbor:"6,keyasint"`
	// FirstRecords are in the query's order. They stop short where the node has done
	// enough work for one query, and a node of the first release gives none.
	FirstRecords []FirstRecord `cbor:"7,keyasint,omitempty"`
	// Unreachable says that the node did not answer, so the Failure is the caller's own.
	Unreachable bool `cbor:"-"`
}

// Page is some batches below the high watermark, from the one that holds the offset asked for.
type Page struct {
	Batches []byte                     `cbor:"1,keyasint,omitempty"`
	Next    ids.Offset                 `cbor:"2,keyasint"`
	Aborted []producerstate.AbortedTxn `cbor:"3,keyasint,omitempty"`
	// Skipped is the size of a batch that was too large to give.
	Skipped int `cbor:"4,keyasint,omitempty"`
}

func failure(format string, args ...any) *Result {
	return &Result{Failure: fmt.Sprintf(format, args...)}
}

func unreachable(format string, args ...any) *Result {
	return &Result{Failure: fmt.Sprintf(format, args...), Unreachable: true}
}

func (m *Monitor) handleQuery(q *Query, done func(*Result)) {
	result := &Result{}
	if q.Status || len(q.ReplicasOf) > 0 {
		wanted := map[ids.Topic]bool{}
		for _, topic := range q.ReplicasOf {
			wanted[topic] = true
		}
		result.Status = m.status(func(state replica.Status) {
			if wanted[state.Partition.Topic] {
				result.Replicas = append(result.Replicas, state)
			}
		})
	}
	if q.Group != nil {
		summary, exists, err := m.Groups.Summary(*q.Group)
		if err != nil {
			done(failure("node %d does not coordinate the group just now", m.Replicas.Self))
			return
		} else if exists {
			result.Groups = []group.Summary{summary}
		}
		if q.Shares && len(summary.Shares) > 0 {
			m.addShareStatuses(result, done)
			return
		}
	} else if q.Groups {
		var whole bool
		result.Groups, whole = m.Groups.Summaries(maxGroupEntries)
		result.MoreGroups = !whole
	}
	if q.Page == nil {
		m.findFirstRecords(q.FirstRecords, func(found []FirstRecord) {
			result.FirstRecords = found
			done(result)
		})
		return
	}
	m.readPage(*q.Page, func(page Page, err error) {
		if result.Page = page; err != nil {
			result = failure("node %d cannot read the partition: %v", m.Replicas.Self, err)
		}
		done(result)
	})
}

// addShareStatuses leaves the summary with what is stored, if no more can be learnt.
func (m *Monitor) addShareStatuses(result *Result, done func(*Result)) {
	m.Groups.ShareStatuses(result.Groups[0].ID, func(statuses []share.Status, err error) {
		if err == nil {
			result.Groups[0].Shares = slices.DeleteFunc(statuses, func(s share.Status) bool { return s.Stored.End < 0 })
		}
		done(result)
	})
}

func (m *Monitor) readPage(from Position, done func(Page, error)) {
	leader, err := m.Replicas.Reader(from.Partition, ids.NoEpoch)
	if err != nil {
		done(Page{}, err)
		return
	}
	bounds, size := leader.Bounds(), pageBytes
	if from.NotBefore > 0 {
		leader.Log().OffsetForTimestamp(from.NotBefore, bounds.HighWatermark, func(found log.TimestampAndOffset, err error) {
			if from.NotBefore = 0; err == nil && found.Offset == ids.NoOffset {
				done(Page{Next: bounds.HighWatermark}, nil)
				return
			} else if err == nil { // an error costs only the short cut
				from.Offset = max(from.Offset, found.Offset)
			}
			m.readPage(from, done)
		})
		return
	}
	if from.Peek {
		size = 1
	}
	leader.Read(min(max(from.Offset, bounds.LogStartOffset), bounds.HighWatermark), bounds.HighWatermark, size, true, func(slice log.Slice, err error) {
		page, section := Page{Next: slice.NextOffset, Aborted: slice.AbortedTxns}, slice.Section
		if err != nil || section.Length == 0 || section.Length > maxBatchBytes {
			slice.Discard()
			page.Skipped = section.Length
			done(page, err)
			return
		}
		m.Replicas.Env.Disk.Run(func(env.FS) {
			page.Batches = make([]byte, section.Length)
			_, err = section.File.ReadAt(page.Batches, section.Position)
		}, func() {
			slice.Discard()
			done(page, err)
		})
	})
}

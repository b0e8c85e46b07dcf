package sharemember

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// maxParkedBytes bounds the records that are held beyond a member's capacity.
const maxParkedBytes = 128 << 20

// ackGap acknowledges an acquired offset that has no record, as after compaction.
const ackGap kgo.AckStatus = 0

var (
	errLockExpired = errors.New("its lock expired before it could be renewed")
	errRedelivered = errors.New("its partition has been loaded anew, as after a change of leader")
	errClosed      = errors.New("the member has left its group")
)

// A Delivery is a record that the member has acquired. The caller must call Acknowledge, once, even if the lock is lost.
type Delivery struct {
	Record *kgo.Record
	// Count is the record's delivery count, from 1.
	Count int
	// Context ends, with the cause, when the lock is lost.
	Context context.Context

	member *Member
	// end ends Context. The cause is errAcknowledged if the broker has taken the acknowledgement.
	end context.CancelCauseFunc

	// The rest belongs to the loop.
	place
	// lockedAt is when the lock was acquired or last renewed.
	lockedAt time.Time
	// ack is what to tell the broker. It is AckRenew until the caller has decided.
	ack kgo.AckStatus
	// alone says that the acknowledgement must be its partition's only one in a request.
	alone bool
	// parkedBytes is zero while the record takes up room.
	parkedBytes int
}

var errAcknowledged = errors.New("the record is acknowledged")

type partition struct {
	topic [16]byte
	index int32
}

type place struct {
	partition
	offset int64
}

// Park keeps the record's lock, but gives its room to another until Resume. size is about how much memory it takes.
func (d *Delivery) Park(size int) {
	d.member.post(func() {
		if m := d.member; m.parkedBytes+size <= maxParkedBytes {
			d.parkedBytes = max(size, 1)
			m.active, m.parkedBytes = m.active-1, m.parkedBytes+d.parkedBytes
		}
	})
}

// Resume undoes Park. The member acquires nothing more until it has room again.
func (d *Delivery) Resume() { d.member.post(d.unpark) }

func (d *Delivery) unpark() {
	if m := d.member; d.parkedBytes > 0 {
		m.active, m.parkedBytes, d.parkedBytes = m.active+1, m.parkedBytes-d.parkedBytes, 0
	}
}

// Acknowledge accepts, releases or rejects the record, and waits for the broker. After an error it may be delivered again.
func (d *Delivery) Acknowledge(status kgo.AckStatus) error {
	d.member.post(func() {
		d.unpark()
		d.ack = status
		d.member.active--
	})
	<-d.Context.Done()
	if cause := context.Cause(d.Context); !errors.Is(cause, errAcknowledged) {
		return cause
	}
	return nil
}

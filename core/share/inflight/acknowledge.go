package inflight

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/coordinator/share/progress"
)

// A member whose lock has expired may still acknowledge. By then another may hold the record,
// and both would be told that it was theirs to settle.
var onlyHolderAcknowledges = guard.NewRule(64, "only-the-holder-acknowledges", "KIP-932")

var markNotHeld = guard.NewMark("share: a member acknowledged a record that it does not hold")

// The types of acknowledgement, numbered as on the wire.
const (
	// Gap says that the offset had no record in the batches that were delivered.
	Gap int8 = iota
	Accept
	Release
	Reject
	Renew
)

// Acknowledgement is for the offsets from First to Last. It has one type for all, or one for each.
type Acknowledgement struct {
	First, Last ids.Offset
	Types       []int8
}

func (a *Acknowledgement) typeAt(offset ids.Offset) int8 {
	return a.Types[min(int(offset-a.First), len(a.Types)-1)]
}

// Validate fails for acknowledgements that are wrong in any state. Renewing says that their request allows Renew.
func Validate(acks []Acknowledgement, renewing bool) error {
	previous := ids.NoOffset
	for _, a := range acks {
		switch {
		case a.First <= previous || a.Last < a.First:
			return apierr.New(kerr.InvalidRequest, "the acknowledgement of offsets %d to %d is negative, reversed or out of order", a.First, a.Last)
		case len(a.Types) == 0 || len(a.Types) > 1 && ids.Offset(len(a.Types)-1) != a.Last-a.First:
			return apierr.New(kerr.InvalidRequest, "the acknowledgement of offsets %d to %d has %d types, and needs one, or one for each", a.First, a.Last, len(a.Types))
		}
		for _, t := range a.Types {
			if t == Renew && !renewing {
				return apierr.New(kerr.InvalidRequest, "a request that renews locks must be of version 2 or later, and set IsRenewAck")
			} else if t < Gap || t > Renew {
				return apierr.New(kerr.InvalidRequest, "%d is not a type of acknowledgement", t)
			}
		}
		previous = a.Last
	}
	return nil
}

// Acknowledge applies acknowledgements that have passed [Validate]: all of them, or after an error none.
// Closing says that they come with the end of the member's session.
func (r *Records) Acknowledge(id string, acks []Acknowledgement, closing bool, now Time) error {
	r.expireLocks(now) // the timer may be late
	for i := range acks {
		if err := r.checkHeld(id, &acks[i]); err != nil {
			r.guard.Cover(markNotHeld)
			return err
		}
	}
	var renewed *Lock
	for i := range acks {
		for offset := acks[i].First; offset <= acks[i].Last; offset++ {
			switch h := r.held[offset]; acks[i].typeAt(offset) {
			case Accept:
				r.counts.Accepted++
				r.unlock(offset, h.lock)
				r.progress.Set(offset, offset+1, progress.Settled)
				r.beginChange(h.at, settling)
			case Gap:
				r.unlock(offset, h.lock)
				r.remove(h.at)
			case Release:
				r.counts.Released++
				if r.fail(offset, h, progress.Released); closing {
					r.markSuspect(h.at) // Clients release what they hold as they close, also after a panic.
				}
			case Reject:
				r.counts.Rejected++
				r.fail(offset, h, progress.Rejected)
			case Renew:
				if r.counts.Renewed++; renewed == nil {
					renewed = r.newLock(id, h.lock.holder, 1, now)
				}
				r.hold(h.at, offset, renewed)
				r.loosen(h.lock)
			}
		}
	}
	return nil
}

// checkHeld stops at the first offset that is not held, so a vast range costs nothing.
func (r *Records) checkHeld(id string, a *Acknowledgement) error {
	if a.Last >= r.acquiredEnd && len(r.held) > 0 {
		return apierr.New(kerr.InvalidRequest, "offset %d is past all records that have been acquired", a.Last)
	}
	m := r.members[id]
	for offset := a.First; offset <= a.Last; offset++ {
		switch lock := r.held[offset].lock; {
		case lock == nil:
			return apierr.New(kerr.InvalidRecordState, "offset %d is not acquired: it is settled, or was never delivered, or its lock has ended", offset)
		case lock.member != m && r.guard.Enabled(onlyHolderAcknowledges):
			return apierr.New(kerr.InvalidRecordState, "another member holds offset %d", offset)
		case a.typeAt(offset) == Renew && !r.Settings.RenewAcknowledge:
			return apierr.New(kerr.InvalidRecordState, "the group's share.renew.acknowledge.enable is false")
		}
	}
	return nil
}

package producerstate

import (
	"container/list"
	"slices"

	"quipu/core/base/assert"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/storage/record"
)

const (
	// BatchesRetained is how many of a producer's batches are remembered. Clients keep at
	// most this many in flight.
	BatchesRetained = 5
	// MaxProducers is how many producers a partition remembers, at about 300
	// bytes each. Only a program that makes a new producer for every record gets
	// there. The one that has been silent longest then expires early.
	MaxProducers = 200_000
)

// producerOutlivesData: a producer is forgotten after a time of silence, not when its
// records go. Otherwise a short retention would end deduplication and fencing
// for a producer that is still running.
var producerOutlivesData = guard.NewRule(13, "producer-outlives-data", "KIP-360")

// Entry is what a partition knows of one producer.
type Entry struct {
	ID    ids.Producer      `cbor:"1,keyasint"`
	Epoch ids.ProducerEpoch `cbor:"2,keyasint"`
	// Batches are its latest in this epoch, oldest first.
	Batches []BatchMetadata `cbor:"3,keyasint"`
	// LastSeen is this node's wall time at the producer's last batch. The batch's
	// own timestamp would not do: a client may set it to last year.
	LastSeen int64 `cbor:"4,keyasint"`
	// TxnFirstOffset is where its open transaction begins, or NoOffset.
	TxnFirstOffset ids.Offset `cbor:"5,keyasint"`
	// LastMarkerOffset is the offset of its latest marker, or NoOffset.
	LastMarkerOffset ids.Offset `cbor:"6,keyasint"`
	// CoordinatorEpoch is that marker's, or -1.
	CoordinatorEpoch int32 `cbor:"7,keyasint"`
	// SequenceKnown says that the next sequence number is known. It is not when the
	// producer has been met only in a marker.
	SequenceKnown bool `cbor:"8,keyasint"`
}

// BatchMetadata is what is remembered of a batch, to recognize a retry and answer it.
type BatchMetadata struct {
	BaseOffset ids.Offset `cbor:"1,keyasint"`
	NextOffset ids.Offset `cbor:"2,keyasint"`
	// MaxTimestamp is the batch's largest.
	MaxTimestamp  int64 `cbor:"3,keyasint"`
	FirstSequence int32 `cbor:"4,keyasint"`
	LastSequence  int32 `cbor:"5,keyasint"`
}

// State is one partition's producers and transactions. It must not be copied.
//
// Invariant: a producer is in the open list if it has a TxnFirstOffset, and otherwise in
// the idle list. Only an idle producer is ever forgotten, or the last stable offset
// would pass its undecided transaction.
type State struct {
	byID map[ids.Producer]*list.Element
	// Every producer is in one of two lists: open, by where its transaction
	// begins, or idle, by when it was seen. So the first open transaction and
	// the next producer to expire are both found at once.
	open, idle list.List
	// highestExpired is the highest id that has been forgotten.
	highestExpired ids.Producer
	// unreplicated are the transactions whose markers may be above the high watermark,
	// and aborted those that readers must skip. Both are in their markers' order.
	unreplicated, aborted []CompletedTxn
}

// New returns the state of an empty partition.
func New() *State { return &State{highestExpired: ids.NoProducer} }

func entryAt(e *list.Element) *Entry { return e.Value.(*Entry) }

// Len is the number of producers remembered.
func (s *State) Len() int { return len(s.byID) }

// Lookup returns a copy of what is known of a producer.
func (s *State) Lookup(id ids.Producer) (Entry, bool) {
	e, known := s.byID[id]
	if !known {
		return Entry{}, false
	}
	return entryAt(e).clone(), true
}

func (p *Entry) clone() Entry {
	c := *p
	c.Batches = slices.Clone(p.Batches)
	return c
}

// Apply takes note of a batch that has its place in the log. It refuses
// nothing: what is in the log has happened.
func (s *State) Apply(b *record.Batch, now int64) {
	if b.Producer < 0 {
		return
	}
	e := s.byID[b.Producer]
	if e == nil {
		if s.Len() >= MaxProducers && s.idle.Len() > 0 {
			s.removeIdle(s.idle.Front())
		}
		e = s.insert(&Entry{ID: b.Producer, Epoch: b.ProducerEpoch, TxnFirstOffset: ids.NoOffset, LastMarkerOffset: ids.NoOffset, CoordinatorEpoch: -1})
	}
	p := entryAt(e)
	p.LastSeen = now
	if p.TxnFirstOffset == ids.NoOffset {
		s.idle.MoveToBack(e)
	}
	if b.ProducerEpoch != p.Epoch {
		p.Epoch, p.Batches, p.SequenceKnown = b.ProducerEpoch, p.Batches[:0], true
	}
	if b.Control() {
		s.applyMarker(e, b)
		return
	}
	if b.BaseSequence != record.NoSequence {
		p.addBatch(BatchMetadata{b.BaseOffset, b.NextOffset(), b.MaxTimestamp, b.BaseSequence, b.LastSequence()})
	}
	if b.Transactional() && p.TxnFirstOffset == ids.NoOffset {
		s.idle.Remove(e)
		p.TxnFirstOffset = b.BaseOffset
		s.insert(p)
	}
}

func (p *Entry) addBatch(batch BatchMetadata) {
	if len(p.Batches) == BatchesRetained {
		p.Batches = slices.Delete(p.Batches, 0, 1)
	}
	p.Batches, p.SequenceKnown = append(p.Batches, batch), true
}

// insert puts a producer at the end of the list where it belongs.
func (s *State) insert(p *Entry) *list.Element {
	if s.byID == nil {
		s.byID = map[ids.Producer]*list.Element{}
	}
	target := &s.idle
	if p.TxnFirstOffset != ids.NoOffset {
		target = &s.open
	}
	e := target.PushBack(p)
	s.byID[p.ID] = e
	return e
}

func (s *State) removeIdle(e *list.Element) {
	id := entryAt(e).ID
	if first := entryAt(e).TxnFirstOffset; first != ids.NoOffset {
		assert.Failf("producer %d is forgotten with a transaction open at offset %d", id, first)
	}
	s.idle.Remove(e)
	delete(s.byID, id)
	s.highestExpired = max(s.highestExpired, id)
}

// RemoveExpired forgets the producers last seen before the given wall time, except
// those with an open transaction.
func (s *State) RemoveExpired(before int64) {
	for e := s.idle.Front(); e != nil && entryAt(e).LastSeen < before; e = s.idle.Front() {
		s.removeIdle(e)
	}
}

// OnLogStartOffsetAdvanced does nothing unless producerOutlivesData is switched off.
// Then it forgets the producers whose batches are all deleted, as Kafka did before KIP-360.
func (s *State) OnLogStartOffsetAdvanced(start ids.Offset, g *guard.Guard) {
	if g.Enabled(producerOutlivesData) {
		return
	}
	for e := s.idle.Front(); e != nil; e = s.idle.Front() {
		p := entryAt(e)
		if p.LastMarkerOffset >= start || len(p.Batches) > 0 && p.Batches[len(p.Batches)-1].NextOffset > start {
			return
		}
		s.removeIdle(e)
	}
}

package record

import (
	"encoding/binary"
	"fmt"

	"quipu/core/base/ids"
)

// Marker ends a producer's transaction in one partition.
type Marker struct {
	Commit bool
	// CoordinatorEpoch is the leader epoch of the coordinator that decided.
	CoordinatorEpoch int32
}

// A marker is one record. Its key is a version and a type, and its value a
// version and the coordinator's epoch.
const (
	markerKeySize   = 2 + 2
	markerValueSize = 2 + 4
	commitType      = 1 // 0 is an abort
)

// BuildMarker makes the control batch that ends a producer's transaction.
func BuildMarker(producer ids.Producer, epoch ids.ProducerEpoch, marker Marker, timestamp int64) Batch {
	key, value := make([]byte, markerKeySize), make([]byte, markerValueSize)
	if marker.Commit {
		binary.BigEndian.PutUint16(key[2:], commitType)
	}
	binary.BigEndian.PutUint32(value[2:], uint32(marker.CoordinatorEpoch))
	h := Header{Attributes: Transactional | Control, Producer: producer, ProducerEpoch: epoch, BaseSequence: NoSequence}
	batch := Build(h, []Record{{Timestamp: timestamp, Key: key, Value: value}})
	batch.Marker = marker
	return batch
}

func readMarker(b Batch) (Marker, error) {
	var marker Marker
	for r, err := range b.Records() {
		if err != nil {
			return Marker{}, fmt.Errorf("%w: %w", ErrCorrupt, err)
		}
		if b.Count > 1 || len(r.Key) < markerKeySize || len(r.Value) < markerValueSize || binary.BigEndian.Uint16(r.Key[2:]) > commitType {
			return Marker{}, fmt.Errorf("%w: it is a control batch, but not one commit or abort marker", ErrCorrupt)
		}
		marker.Commit = binary.BigEndian.Uint16(r.Key[2:]) == commitType
		marker.CoordinatorEpoch = int32(binary.BigEndian.Uint32(r.Value[2:]))
	}
	return marker, nil
}

package compact

import (
	"bytes"
	"encoding/binary"

	"quipu/core/base/ids"
	"quipu/core/base/keyhash"
)

const (
	// Keys are kept in chunks, so that growing copies none of them.
	chunkBits = 16
	chunkSize = 1 << chunkBits
	// maxOffsetMapBytes is what a slot's 32 bits can point into.
	maxOffsetMapBytes = 1 << 31
	slotBytes         = 8
	offsetBytes       = 8
)

// OffsetMap gives the latest offset of each key, within a budget of memory.
//
// Kafka's holds MD5 digests. This one holds whole keys, so two keys can never be taken for one.
// Go's own map would do that too, but in three times the memory, and without saying
// how much.
type OffsetMap struct {
	budget, used int64
	// seed keeps a client from choosing keys that collide. It decides only where
	// a key lies in slots, never whether it fits, so no result depends on it.
	seed uint64
	// A slot is 0, or a key's hash above the place of its entry plus one.
	slots []uint64
	count int
	// An entry is an offset, the key's length as a varint, and the key.
	chunks [][]byte
	// spare are the chunks of an earlier pass.
	spare [][]byte
}

// NewOffsetMap makes a map of at most budget bytes. A client must not be able to guess the seed.
func NewOffsetMap(budget int64, seed uint64) *OffsetMap {
	return &OffsetMap{budget: min(budget, maxOffsetMapBytes), seed: seed, slots: make([]uint64, 4)}
}

// reset empties the map, and keeps its memory for the next pass.
func (m *OffsetMap) reset() {
	clear(m.slots)
	m.spare = append(m.spare, m.chunks...)
	m.chunks, m.count, m.used = nil, 0, 0
}

func (m *OffsetMap) newChunk(size int) []byte {
	for len(m.spare) > 0 {
		chunk := m.spare[0]
		m.spare[0], m.spare = nil, m.spare[1:]
		if size <= chunkSize && cap(chunk) == chunkSize {
			return chunk[:0]
		}
	}
	return make([]byte, 0, max(size, int(min(chunkSize, m.budget))))
}

func (m *OffsetMap) hash(key []byte) uint32 { return uint32(keyhash.Sum(m.seed, key)) }

// find returns the key's hash and its entry, or nil if it has none.
func (m *OffsetMap) find(key []byte) (hash uint32, entry []byte) {
	hash = m.hash(key)
	for i := int(hash) & (len(m.slots) - 1); m.slots[i] != 0; i = (i + 1) & (len(m.slots) - 1) {
		if uint32(m.slots[i]>>32) != hash {
			continue
		}
		place := uint32(m.slots[i]) - 1
		entry := m.chunks[place>>chunkBits][place&(chunkSize-1):]
		length, n := binary.Uvarint(entry[offsetBytes:])
		if bytes.Equal(entry[offsetBytes+n:][:length], key) {
			return hash, entry
		}
	}
	return hash, nil
}

// latest is the highest offset that was put for the key, or NoOffset.
func (m *OffsetMap) latest(key []byte) ids.Offset {
	if _, entry := m.find(key); entry != nil {
		return ids.Offset(binary.LittleEndian.Uint64(entry))
	}
	return ids.NoOffset
}

// put notes a key's offset, or reports that there is no room. The first key
// always fits, so every pass gets somewhere.
func (m *OffsetMap) put(key []byte, offset ids.Offset) bool {
	hash, entry := m.find(key)
	if entry != nil {
		binary.LittleEndian.PutUint64(entry, uint64(offset))
		return true
	}
	header := binary.AppendUvarint(binary.LittleEndian.AppendUint64(make([]byte, 0, offsetBytes+binary.MaxVarintLen64), uint64(offset)), uint64(len(key)))
	size, slots := len(header)+len(key), len(m.slots)
	grow := m.count >= slots/4*3
	if grow {
		slots *= 3 // the old table and the new are both there for a moment
	}
	fresh := len(m.chunks) == 0 || len(m.chunks[len(m.chunks)-1])+size > chunkSize
	cost := int64(size)
	if fresh && len(m.chunks) > 0 {
		cost += int64(max(0, chunkSize-len(m.chunks[len(m.chunks)-1])))
	}
	if m.count > 0 && m.used+cost+int64(slots)*slotBytes > m.budget {
		return false
	}
	if grow {
		m.grow()
	}
	if fresh {
		m.chunks = append(m.chunks, m.newChunk(size))
	}
	last := len(m.chunks) - 1
	place := last<<chunkBits | len(m.chunks[last])
	m.chunks[last] = append(append(m.chunks[last], header...), key...)
	m.insert(uint64(hash)<<32 | uint64(place+1))
	m.count, m.used = m.count+1, m.used+cost
	return true
}

func (m *OffsetMap) insert(slot uint64) {
	i := int(slot>>32) & (len(m.slots) - 1)
	for m.slots[i] != 0 {
		i = (i + 1) & (len(m.slots) - 1)
	}
	m.slots[i] = slot
}

func (m *OffsetMap) grow() {
	old := m.slots
	m.slots = make([]uint64, 2*len(old))
	for _, slot := range old {
		if slot != 0 {
			m.insert(slot)
		}
	}
}

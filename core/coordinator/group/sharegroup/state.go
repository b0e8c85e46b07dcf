package sharegroup

import (
	"bytes"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/codec"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/coordinator/group/grouprecord"
	"quipu/core/coordinator/share"
	"quipu/core/coordinator/share/progress"
	"quipu/core/storage/record"
)

const (
	// stateBytes and pageBytes are about the memory of a state and of a page, apart from the pages' own bytes.
	stateBytes, pageBytes = 384, 64
	// lettersInterval is how often the leaders of partitions with unwritten dead letters are asked to go on with them.
	lettersInterval = 2 * time.Second
)

var markRepeatedWrite = guard.NewMark("group: a share-partition's write is repeated")

// storedHead is a partition's own record.
type storedHead struct {
	progress.Head `cbor:"1,keyasint"`
	// Generation is in the keys of its pages. A reset draws a new one, and so drops all pages in one record.
	Generation uint64 `cbor:"2,keyasint"`
	// Token is that of the last load, which a leader of LeaderEpoch made. Sequence counts its writes.
	Token       uint64          `cbor:"3,keyasint"`
	Sequence    uint64          `cbor:"4,keyasint,omitempty"`
	LeaderEpoch ids.LeaderEpoch `cbor:"5,keyasint"`
	// WrittenEpoch is the leader epoch of the last write, or ids.NoEpoch.
	WrittenEpoch ids.LeaderEpoch `cbor:"6,keyasint"`
	// TopicPartitions is how many the topic had when the group started here.
	TopicPartitions int32 `cbor:"7,keyasint,omitempty"`
}

// partitionState is what is stored for one partition. Its end offset is ids.NoOffset until the group has started there.
type partitionState struct {
	storedHead
	pages map[int64][]byte
}

func (g *Group) headKey(p ids.Partition) grouprecord.Key {
	return grouprecord.Key{Kind: grouprecord.KindShareHead, Group: g.id, Partition: &p}
}

func (g *Group) pageKey(p ids.Partition, s *partitionState, number int64) grouprecord.Key {
	return grouprecord.Key{Kind: grouprecord.KindSharePage, Group: g.id, Partition: &p, Generation: s.Generation, Page: number}
}

// restoreStates takes the records by their encoded keys. It deletes the pages that a reset or a deletion has left behind.
func (g *Group) restoreStates(stored map[string][]byte) {
	var pageKeys []grouprecord.Key
	for _, encoded := range slices.Sorted(maps.Keys(stored)) {
		var key grouprecord.Key
		s := &partitionState{pages: map[int64][]byte{}}
		if err := codec.Unmarshal([]byte(encoded), &key); err == nil && key.Kind == grouprecord.KindSharePage {
			pageKeys = append(pageKeys, key)
		} else if err = codec.Unmarshal(stored[encoded], &s.storedHead); err != nil {
			g.host.Env.Log.Error("a share group's state in a partition cannot be read, so it starts there anew", "group", g.id, "partition", key.Partition, "error", err)
		} else {
			g.states[*key.Partition] = s
			g.addBytes(stateBytes)
			g.watchLetters(s)
		}
	}
	for _, key := range pageKeys {
		if s := g.states[*key.Partition]; s != nil && s.Generation == key.Generation {
			g.putPage(s, key.Page, stored[string(codec.Marshal(key))])
		} else {
			g.host.Writer.Write(key.Tombstone())
		}
	}
}

// putPage keeps a page's bytes, or with none forgets it.
func (g *Group) putPage(s *partitionState, number int64, encoded []byte) {
	if old, had := s.pages[number]; had {
		delete(s.pages, number)
		g.addBytes(-pageBytes - len(old))
	}
	if len(encoded) > 0 {
		s.pages[number] = encoded
		g.addBytes(pageBytes + len(encoded))
	}
}

// Partitions lists, in order, the partitions that have a state.
func (g *Group) Partitions() []ids.Partition {
	return slices.SortedFunc(maps.Keys(g.states), ids.Partition.Compare)
}

// Head gives a partition's head and its token. The head's offsets are ids.NoOffset if the group has not started there.
func (g *Group) Head(p ids.Partition) (head progress.Head, token uint64) {
	if s := g.states[p]; s != nil {
		return s.Head, s.Token
	}
	return progress.StartingAt(ids.NoOffset), 0
}

// Reset has the group start anew in a partition, at an offset, or with ids.NoOffset by its share.auto.offset.reset.
func (g *Group) Reset(p ids.Partition, offset ids.Offset) error {
	old, random := g.states[p], g.host.Env.Rand
	if old == nil {
		if err := g.host.Memory.CheckNew(stateBytes); err != nil {
			return err
		}
	}
	s := &partitionState{pages: map[int64][]byte{}}
	s.storedHead = storedHead{Head: progress.StartingAt(offset), Generation: random.Uint64(), Token: random.Uint64(), LeaderEpoch: ids.NoEpoch, WrittenEpoch: ids.NoEpoch}
	topic, _ := g.host.Topics.ByID(p.Topic)
	s.TopicPartitions = topic.Partitions
	if g.host.Writer.Write(g.headKey(p).Record(s.storedHead)); old != nil {
		g.dropState(p, old)
	}
	g.states[p] = s
	g.addBytes(stateBytes)
	return nil
}

// Delete forgets a partition's state.
func (g *Group) Delete(p ids.Partition) {
	g.host.Writer.Write(g.headKey(p).Tombstone())
	g.dropState(p, g.states[p])
}

func (g *Group) dropState(p ids.Partition, s *partitionState) {
	for _, number := range slices.Sorted(maps.Keys(s.pages)) {
		g.host.Writer.Write(g.pageKey(p, s, number).Tombstone())
		g.putPage(s, number, nil)
	}
	delete(g.states, p)
	g.addBytes(-stateBytes)
}

// LoadedBy is the leader epoch of the last leader that has loaded a partition's state, or ids.NoEpoch.
func (g *Group) LoadedBy(p ids.Partition) ids.LeaderEpoch {
	if s := g.states[p]; s != nil {
		return s.LeaderEpoch
	}
	return ids.NoEpoch
}

// Load gives a partition's state to its leader, under a new token. A partition gets a state only if a member subscribes to it.
func (g *Group) Load(p ids.Partition, epoch ids.LeaderEpoch) (*share.Response, error) {
	if g.states[p] == nil {
		if topic, exists := g.host.Topics.ByID(p.Topic); !exists || !g.Subscribed()(topic) {
			return nil, apierr.New(kerr.GroupIDNotFound, "no member of share group %s subscribes to the topic", g.id)
		}
		if err := g.Reset(p, g.firstOffset(p)); err != nil {
			return nil, err
		}
	}
	s := g.states[p]
	// A leader that has been deposed goes on taking acknowledgements until it hears so. If its writes counted
	// after this load, its successor would deliver accepted records again (apache/kafka#17580).
	s.LeaderEpoch, s.Token, s.Sequence = epoch, g.host.Env.Rand.Uint64(), 0
	g.host.Writer.Write(g.headKey(p).Record(s.storedHead))
	state := &progress.Update{Head: s.Head}
	for _, number := range slices.Sorted(maps.Keys(s.pages)) {
		state.Pages = append(state.Pages, progress.Page{Number: number, Bytes: s.pages[number]})
	}
	return &share.Response{Token: s.Token, State: state, WrittenEpoch: s.WrittenEpoch}, nil
}

// firstOffset is 0 for a partition that was added after the group had started in its topic, and otherwise ids.NoOffset.
// Producers find a new partition before members do, and starting at its latest record would skip what they have written.
func (g *Group) firstOffset(p ids.Partition) ids.Offset {
	for index := range p.Index {
		if s := g.states[ids.Partition{Topic: p.Topic, Index: index}]; s != nil {
			if s.TopicPartitions > 0 && p.Index >= s.TopicPartitions {
				return 0
			}
			break
		}
	}
	return ids.NoOffset
}

// CheckToken fails if a partition's state has been loaded again, reset or deleted since the token was given out.
func (g *Group) CheckToken(p ids.Partition, token uint64) error {
	if s := g.states[p]; s == nil || s.Token != token {
		return kerr.FencedStateEpoch
	}
	return nil
}

// Write stores an update. It is never refused for lack of memory, since it may hold an accept.
func (g *Group) Write(request *share.Request) error {
	p := request.Partition
	if err := g.CheckToken(p, request.Token); err != nil {
		return err
	}
	s := g.states[p]
	switch {
	case request.Sequence <= s.Sequence:
		g.host.Guard.Cover(markRepeatedWrite)
		return nil
	case request.Sequence > s.Sequence+1: // an election with loss has taken a write that was answered
		return kerr.FencedStateEpoch
	}
	var records []record.Record
	for _, page := range request.Update.Pages {
		if !bytes.Equal(page.Bytes, s.pages[page.Number]) {
			records = append(records, record.Record{Key: codec.Marshal(g.pageKey(p, s, page.Number)), Value: page.Bytes})
			g.putPage(s, page.Number, page.Bytes)
		}
	}
	s.Head, s.Sequence, s.WrittenEpoch = request.Update.Head, request.Sequence, s.LeaderEpoch
	g.host.Writer.Write(append(records, g.headKey(p).Record(s.storedHead))...)
	g.watchLetters(s)
	return nil
}

func (g *Group) watchLetters(s *partitionState) {
	if s.Letters > 0 && !g.lettersTimer.Running() {
		g.lettersTimer.Set(lettersInterval)
	}
}

// finishLetters has the leaders start the share-partitions that have dead letters to write. After a failover no member may come to do so.
func (g *Group) finishLetters() {
	unfinished := slices.DeleteFunc(g.Partitions(), func(p ids.Partition) bool { return g.states[p].Letters == 0 })
	if len(unfinished) > 0 {
		g.host.StartSharePartitions(g.id, unfinished)
		g.lettersTimer.Set(lettersInterval)
	}
}

package offsets

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"quipu/core/base/ids"
)

// write is a record in a model of the log. Its producer is NoProducer once it counts.
type write struct {
	producer ids.Producer
	offset   ids.Offset
}

func TestTheLatestWriteThatCountsWinsWhateverTheOrderOfMarkers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		store, p, next := NewStore(), ids.Partition{}, ids.Offset(0)
		log := []write{{ids.NoProducer, ids.NoOffset}}
		producers := rapid.SampledFrom([]ids.Producer{1, 2, 3})
		t.Repeat(map[string]func(*rapid.T){
			"commit": func(*rapid.T) {
				next++
				store.Put("g", p, OffsetAndMetadata{Offset: next})
				log = append(log, write{ids.NoProducer, next})
			},
			"delete": func(*rapid.T) {
				store.Delete("g", p)
				log = append(log, write{ids.NoProducer, ids.NoOffset})
			},
			"propose": func(t *rapid.T) {
				next++
				producer := producers.Draw(t, "producer")
				store.PutPending(producer, "g", p, OffsetAndMetadata{Offset: next})
				log = append(log, write{producer, next})
			},
			"end": func(t *rapid.T) {
				producer, commit := producers.Draw(t, "producer"), rapid.Bool().Draw(t, "commit")
				store.CompleteTransaction(producer, commit)
				for i := range log {
					if commit && log[i].producer == producer {
						log[i].producer = ids.NoProducer
					}
				}
				log = slices.DeleteFunc(log, func(w write) bool { return w.producer == producer })
			},
			"": func(t *rapid.T) {
				last := len(log) - 1
				for log[last].producer != ids.NoProducer {
					last--
				}
				want, unstable := log[last].offset, last < len(log)-1
				if got, _ := store.Get("g", p); got.Offset != want || store.Unstable("g", p) != unstable {
					t.Fatalf("got offset %d, unstable %v, from the log %v", got.Offset, store.Unstable("g", p), log)
				}
				if store.Has("g") != (want != ids.NoOffset || unstable) {
					t.Fatalf("the group's existence is %v with the log %v", store.Has("g"), log)
				}
			},
		})
	})
}

package txn

import (
	"fmt"

	"quipu/core/base/codec"
	"quipu/core/base/ids"
	"quipu/core/storage/record"
)

// An id is one record in the transaction log, written whole at each change, so that
// compaction keeps just the last. But a transaction may gain ten thousand
// partitions one at a time. So each full page of them is a record of its own,
// written once, and the id's record holds only those after the last page.
const pageSize = 64

type recordKey struct {
	ID string `cbor:"1,keyasint"`
	// Page counts from 1. It is 0 for the id's own record.
	Page int `cbor:"2,keyasint,omitempty"`
}

type recordValue struct {
	Status     *txnMetadata    `cbor:"1,keyasint,omitempty"`
	Pages      int             `cbor:"2,keyasint,omitempty"`
	Partitions []ids.Partition `cbor:"3,keyasint,omitempty"`
}

// transitionRecords gives the records that take an id from one state to another.
func transitionRecords(id string, before, after *txnMetadata) (records []record.Record) {
	put := func(page int, v *recordValue) {
		r := record.Record{Key: codec.Marshal(recordKey{ID: id, Page: page})}
		if v != nil {
			r.Value = codec.Marshal(v)
		}
		records = append(records, r)
	}
	all := after.partitions.all
	had, pages, kept := len(before.partitions.all)/pageSize, len(all)/pageSize, 0
	if before.State == ongoing {
		kept = had // from any other state, after is another transaction
	}
	for page := kept; page < pages; page++ {
		put(page+1, &recordValue{Partitions: all[page*pageSize:][:pageSize]})
	}
	for page := pages; page < had; page++ {
		put(page+1, nil)
	}
	if after.State == dead {
		put(0, nil)
	} else {
		put(0, &recordValue{Status: after, Pages: pages, Partitions: all[pages*pageSize:]})
	}
	return records
}

// loadedRecords is the latest value of each key, while a shard is being loaded.
type loadedRecords map[recordKey]*recordValue

func (s loadedRecords) apply(r record.Record) error {
	var k recordKey
	if err := codec.Unmarshal(r.Key, &k); err != nil {
		return err
	}
	if r.Value == nil {
		delete(s, k)
		return nil
	}
	v := new(recordValue)
	if err := codec.Unmarshal(r.Value, v); err != nil {
		return err
	}
	if k.Page == 0 && (v.Status == nil || v.Status.State == dead || v.Status.State > completeAbort) {
		return fmt.Errorf("the record of %q has no known state", k.ID)
	}
	s[k] = v
	return nil
}

// metadataByID puts each id together with its pages.
func (s loadedRecords) metadataByID() map[string]txnMetadata {
	all := map[string]txnMetadata{}
	for k, v := range s {
		if k.Page != 0 {
			continue
		}
		metadata := *v.Status
		addAll := func(partitions []ids.Partition) {
			for _, p := range partitions {
				metadata.partitions.add(p)
			}
		}
		for page := range v.Pages {
			if found := s[recordKey{ID: k.ID, Page: page + 1}]; found != nil {
				addAll(found.Partitions)
			}
		}
		addAll(v.Partitions)
		all[k.ID] = metadata
	}
	return all
}
